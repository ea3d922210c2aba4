"""The built-in entries, pointed at a loopback server that holds made-up files with the real columns."""

import hashlib
from pathlib import Path

import pytest
from helpers import configure, write_table
from loopback import Raw
from stand_ins import open_benchmarks

import harness


@pytest.fixture(params=["edos", "hatecheck"])
def name(request, server, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    content = Path(open_benchmarks()[request.param]).read_bytes()
    server.download, chat = Raw(200, content), server.route
    monkeypatch.setattr(
        server, "route", lambda method, *rest: server.download if method == "GET" else chat(method, *rest)
    )
    configure("datasets", request.param, url=f"{server.url}/set.csv", sha256=hashlib.sha256(content).hexdigest())
    return request.param


def test_it_is_fetched_once_and_a_local_copy_needs_no_fetch(name, server, cli):
    assert cli("check", "--dataset", name, "--data", f"data/{name}.csv", "--json").json["n"] == 60
    assert server.paths == []
    for _ in range(2):
        assert cli("check", "--dataset", name, "--json").json["n"] == 60
    assert server.paths == ["/v1/set.csv"]


def test_a_wrong_file_a_cut_transfer_and_no_network_are_each_named_and_leave_nothing(name, server, cli, folder):
    content = server.download.body
    server.download = Raw(200, content + b"x")
    assert "checksum" in cli("check", "--dataset", name, status=2).err
    server.download = Raw(200, content[:100], {"Content-Length": len(content), "Connection": "close"})
    assert "cut short" in cli("check", "--dataset", name, status=2).err
    server.shutdown()
    server.server_close()
    assert "no connection. Try again, or give a copy with --data" in cli("check", "--dataset", name, status=2).err
    assert [path for path in (folder / "cache").rglob("*") if path.is_file()] == []


def test_edos_has_three_tasks_and_its_leaderboard(server):
    server.answer = lambda body: "A" if "Answer A" in str(body) else "Yes"
    runs = harness.run("api", "edos", data=open_benchmarks()["edos"], task="all")
    assert [(run.task.name, len(run.task.labels), run.metrics["n"]) for run in runs] == [
        ("identification", 2, 20), ("edos-category", 4, 10), ("edos-vector", 11, 10),
    ]  # fmt: skip
    assert [harness.report(run)["published"][0]["macro_f1"] for run in runs[::2]] == [0.8746, 0.5606]


def test_an_entry_of_the_users_own_shares_only_the_name(server):
    table = write_table([{"body": "x", "kind": "a"}, {"body": "y", "kind": "b"}])
    configure("tasks", "edos-category", classes={"a": "it is a", "b": "it is b"})
    configure("datasets", "edos", path=table, columns={"text": "body"}, tasks={"edos-category": {"column": "kind"}})
    assert harness.check("edos")["tasks"] == {"edos-category": {"a": 1, "b": 1}}
