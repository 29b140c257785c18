import json
from unittest import mock

import pytest
import yaml

from search_spaces.errors import InputError
from storage.database import Database
from storage.home import Home
from tests.support.cli import tuner_in_process
from tests.support.estimates import CONFIGS
from tuner.cli.searching import show_dry_run
from tuner.study.dry_run import dry_run
from tuner.study.new_study import define_study

ECHO = {"name": "command", "run": ["echo", "{config}"]}


@pytest.fixture
def define(tmp_path):
    def define(screening=True, compile_only=False, **content):
        (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return define_study(file, {}, Database(Home.find()), compile_only=compile_only, screening=screening)

    return define


def test_a_small_space_is_counted_exactly(define, tiny_llama, capsys):
    space = {
        "weight_layout": ["rows", "panels"],
        "panel_width": [16, 32],  # no effect with rows
        "attention": "paged",
        "block_seq_stride": [16, 24],  # 24 is illegal
        "batch_size": [1, 2, 100_000],  # 2 breaks the rule, and the last is too big
    }
    study = {"model": str(tiny_llama), "space": space, "rules": ["batch_size != 2"], "limits": {"memory": "300MiB"}}
    show_dry_run(define(**study), as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert [found[key] for key in ("combinations", "distinct", "within_rules", "legal", "left")] == [24, 18, 12, 6, 3]
    assert found["sample"] is None
    assert found["never_left"] == {"block_seq_stride": [24], "batch_size": [2, 100_000]}
    assert dry_run(define(**study, screening=False)).count("left") == 6
    assert Database(Home.find()).names() == []


def test_a_huge_space_is_sampled_and_says_so(define, capsys):
    record = define(backend=ECHO, space={knob: {"low": 1, "high": 1000} for knob in "abcdefgh"}, rules=["a <= 250"])
    assert dry_run(record).count("left") == pytest.approx(10**24 / 4, rel=0.1)
    show_dry_run(record, as_json=False)
    text = capsys.readouterr().out
    assert "estimates, from 4,000 random combinations" in text
    assert "Ruled out" not in text  # few draws of a value prove nothing


def test_a_study_can_be_planned_without_its_device(define, tiny_llama):
    run = dry_run(define(model=str(tiny_llama), backend="iree", device="mi300x", space={"batch_size": [1, 2]}))
    assert run.count("left") == 2


@pytest.mark.parametrize(("device", "formats"), [("ai100-standard", ["fp16", "mx6"]), ("h100", ["bf16", "fp8"])])
def test_a_study_can_be_planned_without_its_toolchain(device, formats, tiny_llama, tmp_path):
    study = {"model": str(tiny_llama), "device": device, "space": {"dtype": formats}}
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    text = tuner_in_process("run", file, "--dry-run").stdout
    assert "2 (100%) to try" in text
    assert "it cannot run on this machine" in text


def test_a_space_beyond_a_floats_range_is_counted(define, capsys, monkeypatch):
    monkeypatch.setattr("tuner.study.dry_run._SAMPLE", 10)
    show_dry_run(define(backend=ECHO, space={f"k{n}": {"low": 1, "high": 64} for n in range(200)}), as_json=False)
    assert "about 1.7e+361 (100%) to try" in capsys.readouterr().out
    with pytest.raises(InputError, match="the limit is 500"):
        define(backend=ECHO, space={f"k{n}": 1 for n in range(501)})


@pytest.mark.parametrize(
    ("study", "advice"),
    [
        ({}, "put `tp_degree: 2` in the space, with `device: {name: gaudi2, count: 2}`"),
        ({"rules": "batch_size > 2"}, "loosen the rule `batch_size > 2`"),
        ({"space": {"tp_degree": 2}}, "needs 2 devices"),
    ],
)
def test_a_dry_run_that_leaves_nothing_gives_advice(study, advice, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.study.setup.Platform.here", mock.Mock(side_effect=InputError("not installed")))
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS["llama-3.1-70b"]))
    base = {"model": "config.json", "device": {"name": "gaudi2", "count": 1}, "space": {"batch_size": [1, 2]}}
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(base | study))
    assert advice in tuner_in_process("run", file, "--dry-run", expect=1).stdout
    assert json.loads(tuner_in_process("run", file, "--dry-run", "--json", expect=1).stdout)["left"] == 0
