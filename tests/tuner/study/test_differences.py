"""An update, a comparison and a warm start agree on whether two studies have the same set-up."""

from dataclasses import replace

import pytest

from tests.support.recorded import RecordedStudy
from tuner.search.proposal.warm_start import with_warm_start
from tuner.study.comparability import cautions, mismatches
from tuner.study.result import StudyResult
from tuner.study.setup import Difference, Part, Setup, differences
from tuner.study.update.fixed_parts import FixedPartError
from tuner.study.update.redefinition import redefine

COMMAND = {"name": "command", "run": ["echo", "{config}"]}
STUDY = {"name": "a", "backend": COMMAND, "device": "h100", "space": {"x": [1]}}


def mix(*requests):
    return {"workload": {"requests": [{"input_tokens": tokens, "weight": weight} for tokens, weight in requests]}}


def warm_start_says(earlier, study):
    return with_warm_start(study, StudyResult(earlier, "finished", [], 0)).origin.differences


@pytest.fixture
def record(tmp_path):
    return lambda **content: RecordedStudy(tmp_path, **STUDY | content).record


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(mix((8, 1), (16, 3)), mix((16, 75), (8, 25)), id="other weights and order"),
        pytest.param(mix((8, 1), (16, 2)), mix((16, 1), (8, 1), (16, 1)), id="a shape listed twice"),
        pytest.param({}, {"workload": {"max_context": 192}}, id="the default context"),
        pytest.param({}, {"backend": COMMAND | {"files": []}}, id="an option's default"),
        pytest.param({}, {"device": {"name": "H100", "family": "nvidia", "price": "2/h"}}, id="the catalog's family"),
    ],
)
def test_the_same_setup_in_other_words(record, first, second):
    then, now = record(**first), record(**second)
    assert warm_start_says(then, now) == []
    assert [*mismatches(then, now), *cautions(then, now)] == []
    assert redefine(then, [], STUDY | second)[0].definition.workload == now.definition.workload


@pytest.mark.parametrize(
    ("change", "word", "refusal"),
    [
        (mix((8, 1), (16, 2)), "workload", r"workload.requests was 8 in and 64 out \(50%\)"),
        ({"device": {"name": "h100", "dtypes": ["fp16"]}}, "device", "device.dtypes was"),
        ({"backend": COMMAND | {"python": "python3"}}, "toolchain", "backend.python was not set and is python3"),
    ],
)
def test_what_an_update_refuses_is_another_setup_for_a_warm_start(record, change, word, refusal):
    first = mix((8, 1), (16, 1))
    then = record(**first)
    assert warm_start_says(then, record(**first | change)) == [word]
    with pytest.raises(FixedPartError, match=refusal):
        redefine(then, [], STUDY | first | change)


def test_what_was_never_recorded_is_no_difference_but_may_cure_a_failure(record):
    study = record()
    then = study.updated(toolchain=replace(study.toolchain, versions={"a": "1"}, device_name=""))
    now = study.updated(toolchain=replace(study.toolchain, versions={"a": "1", "b": "2"}, device_name="H100"))
    assert differences(Setup.of(then), Setup.of(now), Part.PROBED) == []
    assert differences(Setup.of(now), Setup.of(then), Part.PROBED) == [Difference(Part.VERSIONS, "b", "2", None)]
    assert warm_start_says(then, now) == ["toolchain"]
