"""The base for engines that are servers, as the outside engine in docs/plugins.md uses it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from search_spaces.errors import InputError
from tests.support.one_trial import LocalStudy
from tests.support.served import QUEUEING_SERVER

*_, ENGINE = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs/plugins.md").read_text())
# It records each start. The stand-in has no --host, and listens only on loopback.
PROGRAM = f"""#!/bin/sh
case $1 in
    --version) printf 'found 2 cores\\nversion: 7\\n' >&2; exit ;;
    --help) echo '--slots N  --service SECONDS  --exponential  -v  --host HOST  --port PORT'; exit ;;
esac
echo "$* | ${{QUEUE_MODE-unset}} ${{QUEUE_STRAY-unset}} ${{QUEUE_API_KEY-unset}}" >"$(dirname "$0")/started"
[ -z "$ONLY_RECORD" ] || exit 0
exec {sys.executable} -S {QUEUEING_SERVER} $(echo "$*" | sed 's/--host [^ ]*//')
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "tuner_queue.py").write_text(ENGINE)
    (information := tmp_path / "tuner_queue-1.dist-info").mkdir()
    (information / "METADATA").write_text("Name: tuner-queue\nVersion: 1\n")
    (information / "entry_points.txt").write_text("[tuner.backends]\nqueue = tuner_queue:QueueBackend\n")
    (tmp_path / "queue-server").write_text(PROGRAM)
    (tmp_path / "queue-server").chmod(0o755)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    workload = {"input_tokens": 12, "output_tokens": 4}
    # A served run shortens its loads to fit its timeout.
    return lambda **study: LocalStudy(tmp_path, backend="queue", workload=workload, timeouts={"run": "4s"}, **study)


def test_it_is_measured_and_its_export_starts_the_same_command_only_with_a_key(start, tmp_path, monkeypatch):
    monkeypatch.setenv("QUEUE_STRAY", "inherited")
    monkeypatch.setenv("QUEUE_API_KEY", "inherited")
    study = start(baseline={"batch_size": 2, "flags": {"--service": 0.02}, "env": {"QUEUE_MODE": "it's fast"}})
    trial = study.trial()
    assert trial.outcome == "ok", trial.reason
    assert 0 < trial.throughput <= 1.1 * 2 * 4 / 0.02  # two slots, each with four tokens in 0.02 s
    options = "--slots 2 --service 0.02"
    started = tmp_path / "started"
    assert re.fullmatch(rf"{options} --host 127.0.0.1 --port \d+ \| it's fast unset unset\n", started.read_text())

    export = study.deploy(trial, tmp_path / "export")
    assert json.loads((export / "config.json").read_text())["queue"]["variables"] == {"QUEUE_MODE": "it's fast"}
    assert "BIND_ADDRESS" in (export / "Dockerfile").read_text()

    def serve(**variables):
        started.write_text("")
        environment = {"PATH": os.environ["PATH"], "ONLY_RECORD": "1", **variables}
        done = subprocess.run([export / "serve.sh"], env=environment, capture_output=True, text=True, check=False)
        return started.read_text().strip() or done.stderr

    assert serve(PORT="9") == f"{options} --host 127.0.0.1 --port 9 | it's fast unset unset"
    assert "Refusing to listen on 0.0.0.0 without an API key. Set QUEUE_API_KEY" in serve(BIND_ADDRESS="0.0.0.0")
    keyed = serve(BIND_ADDRESS="0.0.0.0", QUEUE_API_KEY="k")
    assert keyed == f"{options} --host 0.0.0.0 --port 8000 | it's fast unset k"


def test_knobs_and_flags_become_options(start):
    problem = start().problem
    assert problem.record.toolchain.versions == {"queue": "version: 7"}
    config = {"batch_size": 1, "-v": True, "--exponential": False, "--service": None}
    assert problem.backend.engine_arguments(config) == ["--slots", "1", "-v", "--no-exponential"]


def test_an_option_that_the_release_lacks_is_refused(start):
    with pytest.raises(InputError, match=r"queue-server \(version: 7\) has no option --servise; did you mean"):
        start(space={"flags": {"--servise": [1, 2]}})


def test_a_missing_program_is_named(start, tmp_path):
    (tmp_path / "queue-server").unlink()
    with pytest.raises(InputError, match="install queue-server"):
        start()
