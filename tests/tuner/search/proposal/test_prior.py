"""The step model as the sampler's prior, against a simulated engine that shares no code with it."""

import pytest

from benchmarks.traffic.simulation import Batching, Simulation
from search_spaces.traffic import Arrival
from tests.support.search import Scripted
from tuner.fleet.replica import Replica, StepTime
from tuner.fleet.steady import MeanRequest, steady_rate
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.request import TrafficRequest

SPACE = {"batch_size": [1, 2, 4, 8, 16, 32], "kv_dtype": ["fp16", "fp32"], "prefill_chunk": 0}
STUDY = {"workload": {"input_tokens": 20, "output_tokens": 30, "rate": "1/s"}, "quality": "off"}


def engine(slowness):
    def run(config, request):
        factor = slowness[config["kv_dtype"]]
        server = Batching(config["batch_size"], 0.0002 * factor, 0.02 * factor, 0.001 * factor)
        return measure(Simulation(server, seed=0), request)

    return Scripted(run)


@pytest.mark.parametrize("slots", [1, 4, 32])
def test_the_steady_rate_is_that_of_a_saturated_engine(slots):
    server = Batching(slots)
    measured = measure(Simulation(server, seed=0), TrafficRequest((Arrival(50, 20),))).capacity
    step = StepTime(((1, server.step),), ((0, 0), (1, server.step_sequence)), ((0, 0), (1, server.prefill_token)))
    assert steady_rate(Replica(step, slots), MeanRequest(50, 20)) == pytest.approx(measured, rel=0.05)


def test_no_engine_is_started_for_a_batch_that_cannot_win(tiny_llama):
    scripted = engine({"fp16": 1, "fp32": 1.1})
    result = scripted.drive(model=str(tiny_llama), space=SPACE, budget={"time": "1h"}, **STUDY)
    assert (result.best.config["batch_size"], result.best.config["kv_dtype"]) == (32, "fp16")
    assert min(config["batch_size"] for config in scripted.measured) >= 16
    assert result.record.ending == "no untried config is left that could win"


def test_a_larger_batch_is_still_tried_after_a_baseline_of_one(tiny_llama):
    scripted = engine({"fp16": 1, "fp32": 1})
    result = scripted.drive(
        model=str(tiny_llama), space=SPACE, baseline={"batch_size": 1}, budget={"trials": 2}, **STUDY
    )
    assert result.best.config["batch_size"] == 32


def test_kernels_that_are_too_slow_for_a_lone_request_are_tried_once(tiny_llama):
    scripted = engine({"fp16": 10, "fp32": 10})
    result = scripted.drive(model=str(tiny_llama), space=SPACE, limits={"time_per_output_token": "100ms"}, **STUDY)
    assert result.best is None
    assert len(scripted.measured) <= 3  # the baseline lies outside the space
