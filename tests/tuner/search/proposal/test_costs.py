from search_spaces.study_file.definition import Budget
from tests.support.facts import measurement
from tuner.search.proposal.guide import Costs
from tuner.study.judged import JudgedTrial

TIMES = {"compile_seconds": 90, "quality_seconds": 10, "run_seconds": 2}
TRIALS = [
    JudgedTrial(
        number=0,
        config={},
        measurement=measurement(artifacts={"module": "m0", "weights": "w0"}, compile_cached=False),
        **TIMES,
    )
]


def test_only_what_is_neither_built_nor_cached_costs_a_build():
    costs = Costs(TRIALS, {"m1"}, Budget(time="1h"))
    needs = [["m0", "w0"], ["m1", "w0"], ["m2", "w0"], ["m2", "w2"]]
    assert [costs.seconds(entries) for entries in needs] == [2, 2, 52, 102]


def test_where_trials_are_counted_a_cached_config_is_not_nearly_free():
    costs = Costs(TRIALS, (), Budget(trials=24))
    assert 1 < costs.seconds(["m2", "w0"]) / costs.seconds(["m0", "w0"]) < 3
