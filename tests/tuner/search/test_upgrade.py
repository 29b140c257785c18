"""A study that is resumed by a later release, whose backend has more knobs and emits other code."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest

from compile_backends.harness import Report
from compile_backends.iree import compilation
from compile_backends.iree.backend import IreeBackend
from search_spaces.study_file.definition import Budget
from storage.artifact_cache import ArtifactCache
from tests.support.search import Scripted

SPACE = {"dtype": "int8", "batch_size": [1, 2, 4]}


@contextmanager
def earlier_release():
    todays = IreeBackend.knobs
    with ExitStack() as patches:
        knobs = lambda backend: [knob for knob in todays(backend) if knob.name != "activations"]  # noqa: E731
        patches.enter_context(mock.patch.object(IreeBackend, "knobs", knobs))
        patches.enter_context(mock.patch.object(compilation, "source_digest", return_value="earlier"))
        yield


@pytest.fixture
def begun(tiny_llama):
    scripted = Scripted(lambda config, _: Report(throughput=10.0 * config["batch_size"]))
    study = {"name": "old", "model": str(tiny_llama), "space": SPACE, "baseline": {"dtype": "int8"}}
    with earlier_release():
        result = scripted.drive(**study, budget={"trials": 2}, confirmation={"rounds": 3})
    return scripted, study, result


def modules(entries):
    return {entry for entry in entries if entry.startswith("module")}


def test_no_config_is_tried_again_for_a_knob_that_it_lacks(begun):
    trials = begun[0].drive("old", budget=Budget(trials=9)).trials
    assert sorted(trial.config["batch_size"] for trial in trials) == [1, 2, 4]


@pytest.mark.parametrize("is_cached", [True, False])
def test_its_trials_keep_their_builds_while_those_are_cached(begun, is_cached):
    scripted, _, before = begun
    old, scripted.built[:] = modules(scripted.built), []
    with mock.patch.object(ArtifactCache, "__contains__", return_value=is_cached):
        scripted.drive("old", budget=Budget(trials=3))  # the confirmation builds the baseline again
    assert modules(before.trials[0].build.artifacts.values()) == old
    assert (old <= modules(scripted.built)) == is_cached


def test_an_update_may_search_the_new_knob_without_losing_a_result(begun):
    scripted, study, before = begun
    update = study | {"space": SPACE | {"activations": ["fp32", "int16"]}, "confirmation": {"rounds": 0}}
    scripted.measured.clear()
    trials = scripted.drive("old", resume={"update": update | {"budget": {"trials": 9}}}).trials
    assert [(t.outcome, t.throughput) for t in trials[:2]] == [(t.outcome, t.throughput) for t in before.trials]
    assert len({(t.config["batch_size"], t.config["activations"]) for t in trials}) == len(trials) == 6
