import json
import subprocess
from importlib import metadata

import pytest
import yaml

from storage.database import Database
from storage.home import Home
from tests.support.cli import tuner_in_process
from tests.support.recorded import RecordedStudy
from tuner.study.new_study import define_study

AWKWARD = 'it\'s $(touch made) `touch made` "a  b"\n; * \\'

SERVER = {"name": "server", "serve": ["echo", "{port}", "two\nlines: é\xa0#"]}
VALUES = ["1.10", "on", "null", "", "2e-05 ", 1.5, None, True, "010", "a: b", "~"]


def stored(folder, space, speed=10):
    study = RecordedStudy(folder, space=space)
    study.add({}, speed, failure=None if speed else ("crash", "aborted"))
    study.store()
    return study


@pytest.fixture
def study(tmp_path):
    flags, env = {"--text": [AWKWARD], "-O3": [True], "--off": [None]}, {"MINE": [AWKWARD], "GONE": [None]}
    return stored(tmp_path, {"path": [AWKWARD], "tile-size": [8], "mode": ["no"], "flags": flags, "env": env})


@pytest.mark.parametrize(("form", "read"), [("yaml", yaml.safe_load), ("JSON", json.loads)])
def test_the_config_alone(study, form, read):
    assert read(tuner_in_process("show", "recorded", "--config", form).stdout) == study.record.baseline


def test_the_shell_reads_every_value_as_text(study, tmp_path):
    (tmp_path / "config.sh").write_text(tuner_in_process("show", "recorded", "--config", "env").stdout)
    script = 'GONE=1; . ./config.sh; eval "set -- $TUNER_FLAGS"; '
    script += 'printf "%s|" "$KNOB_PATH" "$KNOB_TILE_SIZE" "$MINE" "${GONE-unset}" "$@"'
    printed = subprocess.check_output(["sh", "-eu", "-c", script], cwd=tmp_path, text=True)
    assert printed.split("|") == [AWKWARD, "8", AWKWARD, "unset", f"--text={AWKWARD}", "-O3", ""]
    assert not (tmp_path / "made").exists()


def test_two_settings_never_share_a_variable(tmp_path):
    stored(tmp_path, {"x": [1], "env": {"KNOB_X": [2]}})
    assert "KNOB_X" in tuner_in_process("show", "recorded", "--config", "env", expect=2).stderr


def test_no_winner_and_bad_options(tmp_path):
    stored(tmp_path, {"x": [1]}, speed=None)
    assert not tuner_in_process("show", "recorded", "--config", "env", expect=1).stdout
    for options in (["--config", "toml"], ["--config", "env", "--json"], ["--definition", "--csv"]):
        tuner_in_process("show", "recorded", *options, expect=2)


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(
    "content",
    [
        {"space": {"x": VALUES, "y": {"low": 1, "high": 8, "log": True}}, "rules": ["y < 8"], "baseline": {"y": 2}},
        {"limits": {"memory": "1.5GB", "perplexity_increase": "5%", "output_difference": None}, "sampler": "tpe"},
        {"device": {"name": "mine", "memory": "16GiB", "price": "$2/h"}, "sampler": {"name": "tpe", "seed": 1}},
        {"backend": SERVER, "workload": {"trace": "trace.jsonl"}, "limits": {"time_to_first_token": "10us"}},
        {"backend": SERVER, "workload": {"requests": [{}, {"input_tokens": 9, "weight": 3}], "rate": "7/min"}},
        {"workload": {"output_tokens": 5, "max_context": 512}, "confirmation": {"rounds": 0}, "budget": {"time": "1h"}},
    ],
)
def test_the_definition_defines_the_same_study(tmp_path, content, form):
    rows = [{"timestamp": n, "input_tokens": 10 + n, "output_tokens": 5} for n in range(90)]
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (study := RecordedStudy(tmp_path, **content)).store()
    again = redefined(tmp_path, "recorded", *form)
    assert again.definition.model_copy(update={"name": "recorded"}) == study.record.definition
    for field in ("space", "baseline", "stated_limits", "memory_limit"):
        assert getattr(again, field) == getattr(study.record, field)
    assert (again.traffic and again.traffic.arrivals) == (study.record.traffic and study.record.traffic.arrivals)


def test_numbers_with_an_exponent_stay_numbers_and_text_stays_text(tmp_path):
    (file := tmp_path / "first.yaml").write_text(
        "{name: first, backend: {name: command, run: [echo, '{x}']}, space: {x: [1e-05, '2e-05', 1.5e+20, 1.0e-05]}}"
    )
    database = Database(Home.find())
    database.create(define_study(file, {}, database, compile_only=False, screening=True))
    assert redefined(tmp_path, "first").space == {"x": [1e-05, "2e-05", 1.5e20, "1.0e-05"]}


def redefined(folder, name, *form):
    (file := folder / "again.yaml").write_text(tuner_in_process("show", name, "--definition", *form).stdout)
    return define_study(file, {"name": "again"}, Database(Home.find()), compile_only=False, screening=True)


def test_the_version():
    assert tuner_in_process("--version").stdout == f"tuner {metadata.version('tuner')}\n"
