import itertools

import pytest

from compile_backends.harness import Report
from tests.support.search import Scripted
from tuner.study.failures import has_failed
from tuner.workers.remote import NodeLostError, WorkerLostError


@pytest.mark.parametrize(
    ("errors", "outcome"),
    [([NodeLostError] * 9 + [WorkerLostError] * 2, "ok"), (itertools.repeat(NodeLostError), "crash")],
)
def test_a_trial_outlasts_many_lost_nodes_but_does_not_take_them_down_for_ever(tiny_llama, errors, outcome):
    errors = iter(errors)

    def run(*_):
        if error := next(errors, None):
            raise error("gone")
        return Report(throughput=1.0)

    (trial,) = Scripted(run).drive(model=str(tiny_llama), budget={"trials": 1}).trials
    assert (trial.outcome, has_failed(trial)) == (outcome, False)
