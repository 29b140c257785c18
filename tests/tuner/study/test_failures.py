import pytest

from compile_backends.base.outcome import Blame, Failure, Outcome
from search_spaces.knobs import Knob
from search_spaces.space import Space
from storage.database import Database
from storage.home import Home
from tests.support.facts import measurement, result_of
from tests.support.simulation import Simulation
from tuner.output.summary import summary
from tuner.study.failures import dropped_values
from tuner.study.judged import JudgedTrial
from tuner.study.new_study import define_study

SPACE = Space([], {"a": [1, 2, 3], "b": [1, 2, 3], "c": [1, 2, 3]})
WORKING = ["111", "122", "211", "222", "112"]


def trials(worked, failed, **failure):
    ended = [(text, {"outcome": Outcome.OK}) for text in worked]
    ended += [(text, {"outcome": Outcome.CRASH} | failure) for text in failed]
    return [
        JudgedTrial(number=number, config=dict(zip("abc", map(int, text), strict=True)), **fields)
        for number, (text, fields) in enumerate(ended)
    ]


@pytest.mark.parametrize(
    ("worked", "failed", "dropped"),
    [
        pytest.param(WORKING, ["311", "322"], {"a": [3]}, id="fails in varied company"),
        pytest.param(WORKING, ["311"], {}, id="once is too few"),
        pytest.param([*WORKING, "312"], ["311", "322"], {}, id="worked once"),
        pytest.param(WORKING, ["331", "332"], {}, id="either of two"),
        pytest.param(WORKING, ["331", "332", "311"], {"a": [3]}, id="its company is innocent"),
        pytest.param([], ["311", "322", "333"], {}, id="everything fails"),
        pytest.param(WORKING, ["311", "322", "121", "212", "221"], {}, id="failure is common"),
    ],
)
def test_blames_a_value_only_on_evidence(worked, failed, dropped):
    assert dropped_values(trials(worked, failed), SPACE) == dropped


@pytest.mark.parametrize(
    "failure",
    [
        {"outcome": Outcome.DEVICE_BUSY},
        {"measurement": measurement(failure=Failure(Outcome.CRASH, "lost", blame=Blame.WORKER))},
    ],
)
def test_bad_luck_teaches_nothing(failure):
    assert dropped_values(trials(WORKING, ["311", "322", "312"], **failure), SPACE) == {}


def test_one_failed_build_is_enough_where_no_other_knob_is_compiled():
    knobs = [Knob(name, "", 1, compile_time=name == "a") for name in "abc"]
    failed_build = trials(WORKING, ["311"], measurement=measurement(failed_artifact="module-3"))
    assert dropped_values(failed_build, Space(knobs, SPACE.dimensions)) == {"a": [3]}


@pytest.mark.parametrize("sampler", ["frugal", "random"])
def test_a_search_gives_up_on_a_value_that_always_fails(sampler):
    space = {"mode": ["safe", "broken"], "x": [1, 2, 3, 4, 5], "y": [1, 2, 3, 4]}
    study = Simulation(space, lambda c: Outcome.CRASH if c["mode"] == "broken" else c["x"], sampler=sampler).run()
    assert dropped_values(study.trials, study.problem.space) == {"mode": ["broken"]}
    assert sum(config["mode"] == "safe" for config in study.configs) == 20
    assert len(study.trials) <= 20 + 6


def test_the_result_names_what_was_dropped():
    content = {"backend": {"name": "command", "run": ["true", "{config}"]}, "space": SPACE.dimensions}
    record = define_study(None, content, Database(Home.find()), compile_only=False, screening=True)
    result = result_of(record, trials(WORKING, ["311", "322"]))
    assert result.as_json()["dropped_values"] == {"a": [3]}
    assert "Dropped   a=3: failed in every trial" in summary(result)
