"""The API for other packages' backends."""

import json
import re
from pathlib import Path

import pytest

from compile_backends import plugin
from tests.support.cli import tuner, tuner_in_process

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()


def test_the_page_lists_exactly_the_names_of_the_module():
    listed = [name for cell in re.findall(r"(?m)^\| (`.*?) \|", PAGE) for name in re.findall(r"`(\w+)`", cell)]
    assert sorted(listed) == sorted(plugin.__all__) == sorted(name for name in vars(plugin) if name[0] != "_")


def test_the_backend_on_the_page_runs_and_exports(tmp_path, monkeypatch):
    toml, python, _ = re.findall(r"(?s)```\w+\n(.*?)```", PAGE)
    (tmp_path / "tuner_gzip.py").write_text(python)
    (information := tmp_path / "tuner_gzip-1.dist-info").mkdir()
    (information / "METADATA").write_text("Name: tuner-gzip\nVersion: 1\n")
    (information / "entry_points.txt").write_text(toml.replace("project.entry-points.", "").replace('"', ""))
    (tmp_path / "study.yaml").write_text("{name: zipped, backend: gzip, confirmation: {rounds: 0}}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    result = json.loads(tuner("run", tmp_path / "study.yaml", "--json").stdout)
    assert [trial["outcome"] for trial in result["trials"]] == ["ok", "ok"]
    tuner_in_process("export", "zipped", "--out", tmp_path / "export")
    assert (tmp_path / "export/data.gz").exists()


def backend_with(**members):
    required = dict.fromkeys(plugin.Backend.__abstractmethods__)
    return type("Theirs", (plugin.Backend,), required | members)(subject=None)


def method(*_):
    """Stands for a plugin's own method."""


@pytest.mark.parametrize(
    ("members", "runs_batches", "serves"),
    [
        ({"run_command": method}, True, False),
        ({"run_command": method, "server": method}, True, True),
        ({"server": method, "always_served": True}, False, True),
        ({"run_command": method, "server": method, "always_served": True}, False, True),
    ],
)
def test_a_backend_runs_batches_or_serves_by_the_methods_that_it_has(members, runs_batches, serves):
    backend = backend_with(**members)
    assert (backend.runs_batches, backend.serves) == (runs_batches, serves)


def test_a_backend_that_cannot_be_measured_is_refused():
    with pytest.raises(TypeError, match="Theirs needs `run_command`"):
        backend_with()
