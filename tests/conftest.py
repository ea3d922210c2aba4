import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import configure
from hypothesis import HealthCheck, settings
from loopback import Server
from matplotlib.backends.backend_pdf import FigureCanvasPdf

from harness.cli import main
from harness.engines.local.weights import quiet_libraries

quiet_libraries()  # also for the models that tests load themselves
pytest.register_assert_rewrite("local_models")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every test works in an empty folder with an awkward name, and can reach no real API."""
    place = tmp_path / "mi carpeta ñ"
    place.mkdir()
    monkeypatch.chdir(place)
    for variable in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "RAY_ADDRESS"):
        monkeypatch.delenv(variable, raising=False)
    return place


@pytest.fixture(autouse=True)
def blank_pdfs(request, monkeypatch):
    """Embedding fonts is half of a small report's time. Every figure is still drawn, as SVG."""
    if not request.node.get_closest_marker("pdf"):
        monkeypatch.setattr(FigureCanvasPdf, "print_pdf", lambda _, path, **__: Path(path).touch())


@pytest.fixture
def server(folder):
    """Serves the model named 'api'; `server.configure` changes its entry."""
    with Server() as running:
        entry = {"backend": "openai", "model": "m", "base_url": running.url, "max_attempts": 3}
        running.configure = lambda name="api", **changes: configure("models", name, **entry | changes)
        running.configure()
        yield running
        running.shutdown()


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        assert exit_.value.code == status, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments and out else None)

    return call
