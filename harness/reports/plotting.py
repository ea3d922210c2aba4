"""One look for every figure, and saving it as SVG and PDF."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from harness.support.files import replacing

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_STYLE = {
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": matplotlib.cycler(color=COLOURS),
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,  # a '$' in a name stays a '$'
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "meme-harness",
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}


def wrapped(name: str, width: int = 34) -> str:
    return "\n".join(textwrap.wrap(name, width, max_lines=3, placeholder="…")) or name


def legend(figure: Any, lines: Sequence[Any], names: Sequence[str]) -> None:
    figure.legend(lines, [wrapped(name, 60) for name in names], loc="outside lower center")


@contextmanager
def drawing(path: Path, width: float = 4.6, height: float = 3.4) -> Iterator[Any]:
    """A figure, saved on leaving as `path` with each suffix."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        for suffix, undated in ((".svg", {"Date": None}), (".pdf", {"CreationDate": None})):
            with replacing(path.with_suffix(suffix)) as draft:
                figure.savefig(draft, metadata=undated)
            figure.set_layout_engine(None)  # laid out once; "none" would still rehearse the drawing
