import json
import subprocess

import pytest
import yaml

from tests.support.cli import tuner_in_process
from tests.support.recorded import RecordedStudy

AWKWARD = 'it\'s $(touch made) `touch made` "a  b"\n; * \\'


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
