"""The behaviour that the tuner needs from every backend. Each has a function in `backend_cases`."""

import json
import shutil
import subprocess
import venv
from dataclasses import replace

import pytest

from compile_backends.registry import _BUILT_IN
from search_spaces.errors import InputError
from search_spaces.shared_knobs import SHARED_KNOBS
from storage.artifact_cache import checksums
from storage.home import Home
from tests.support.backend_cases import CASES
from tests.support.one_trial import LocalStudy
from tuner.measure import full_batches
from tuner.study.judged import JudgedTrial
from tuner.study.problem import build_steps
from tuner.study.quality.gate import all_steps
from tuner.workers.work import tasks_for


@pytest.fixture(params=CASES)
def case(request, tmp_path, tiny_llama, monkeypatch):
    (tmp_path / "study").mkdir()
    return request.param(tmp_path / "study", tiny_llama, monkeypatch)


@pytest.fixture
def study(case, tmp_path):
    return LocalStudy(tmp_path / "study", **case.study, quality={"tokens": 48})


def entries(problem, changes=None):
    config = problem.space.complete(problem.record.baseline | (changes or {}))
    return list(all_steps(problem, config))


def test_each_backend_has_a_case():
    assert {name.replace("-", "_") for name in _BUILT_IN} == {case.__name__ for case in CASES}


def test_keys_are_known_where_the_toolchain_is_not(study):
    """A cluster's driver may lack the toolchain, and has only the record of a node's probe."""
    backend = study.problem.backend
    elsewhere = type(backend)(replace(backend.subject, python="/absent/python"))
    assert entries(replace(study.problem, backend=elsewhere)) == entries(study.problem)


def test_knobs_with_a_shared_name_have_its_meaning(study):
    backend, baseline = study.problem.backend, study.problem.record.baseline
    knobs = {knob.name: knob for knob in backend.knobs()}
    assert len(knobs) == len(backend.knobs())
    for name in backend.standard_knobs(baseline).keys() & knobs.keys() & {"dtype", "batch_size", "tp_degree"}:
        assert SHARED_KNOBS[name].parse(baseline[name]) == baseline[name]
    assert backend.why_illegal(baseline) == []


def test_keys_follow_the_config_and_not_the_folders(case, study, tmp_path):
    assert entries(study.problem, case.other_build) != entries(study.problem)
    elsewhere = shutil.copytree(tmp_path / "study", tmp_path / "elsewhere")
    is_outside = case.study.get("model", "").startswith("/")
    moved = {"model": str(shutil.copytree(case.study["model"], elsewhere / "model"))} if is_outside else {}
    twin = LocalStudy(elsewhere, **case.study | moved, quality={"tokens": 48})
    assert (entries(twin.problem) == entries(study.problem)) == case.portable


def test_a_missing_toolchain_is_named(case, tmp_path):
    venv.create(tmp_path / "bare")
    changes = case.without_toolchain or {"python": str(tmp_path / "bare" / "bin" / "python")}
    with pytest.raises(InputError, match=r"[Ii]nstall|cannot find absent"):
        LocalStudy(tmp_path / "study", **case.study | {"backend": case.study["backend"] | changes})


def test_built_in_one_home_it_runs_in_another_and_is_exported(case, study, home, tmp_path, monkeypatch):
    from ray import cloudpickle

    full_request = full_batches.batch_request
    for user in ("tuner.measure.full_batches", "tuner.export.writer"):
        monkeypatch.setattr(f"{user}.batch_request", lambda *a: replace(full_request(*a), enough_seconds=0.05))
    problem, baseline = study.problem, JudgedTrial(number=0, config=study.problem.record.baseline)
    tasks = cloudpickle.loads(
        cloudpickle.dumps(tasks_for(problem, study.home, baseline.config, study.home.log("any", 0)))
    )
    built = tasks.build(build_steps(problem, baseline.config), {})
    assert not built.failure, built.failure
    monkeypatch.setenv("TUNER_HOME", str(home.rename(tmp_path / "moved")))
    study.home = Home.find()

    trial = study.trial()
    assert (trial.outcome, trial.build.cached) == ("ok", True), trial.reason
    assert trial.throughput > 0
    assert trial.peak_bytes > 0
    assert trial.perplexity_increase == (pytest.approx(0, abs=0.02) if case.scored else None)
    if problem.backend.needs_model:
        assert trial.time_to_first_token > 0
        assert trial.time_per_output_token > 0
    for step, entry in trial.build.artifacts.items():
        assert checksums(study.home.cache / entry) == built.checksums[step], "a run wrote into its artifacts"

    export = study.deploy(trial, tmp_path / "export")
    shutil.rmtree(tmp_path / "moved")
    description = json.loads((export / "config.json").read_text())
    assert description["config"] == trial.config
    assert not [file for file in export.rglob("*") if file.is_symlink()]
    assert str(tmp_path / "moved") not in json.dumps(description)
    if case.bench:
        script, *arguments = case.bench
        program = problem.backend.subject.python if script.endswith(".py") else "sh"
        done = subprocess.run([program, export / script, *arguments], cwd=tmp_path, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode()
        assert json.loads(done.stdout.splitlines()[-1])["throughput"] > 0
