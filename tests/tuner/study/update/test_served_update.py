"""A served study's capacities depend on its latency limits, and not on its rate or its price."""

import json
from dataclasses import replace
from unittest import mock

import pytest

from compile_backends.base.interface import Toolchain
from compile_backends.harness import Report
from compile_backends.vllm.backend import VllmBackend
from search_spaces.errors import InputError
from tests.support.changing import STUDY, Changing, outcomes
from tuner.study.update.redefinition import redefine

SHAPE = {"input_tokens": 20, "output_tokens": 10}
SERVED = STUDY | {
    "backend": {"name": "server", "serve": ["sh", "{port}", "{x}"]},
    "space": {"x": [4, 1, 7, 8]},
    "workload": SHAPE | {"rate": "20/s"},
    "limits": {"time_to_first_token": "2s"},
}


def serve(config, request):
    """A lone request waits x / 10 seconds. The capacity grows with x and with the limit."""
    if (alone := config["x"] / 10) > request.time_to_first_token:
        return Report(time_to_first_token=alone, attainment=0)
    capacity = config["x"] * request.time_to_first_token / 2
    return Report(10 * capacity, capacity=capacity, attainment=0.95, time_to_first_token=request.time_to_first_token)


def test_the_rate_and_the_price_change_only_the_sizing():
    study = Changing(serve)
    assert study.start(SERVED, confirmation={"rounds": 2}).sizing.replicas == 3
    result = study.update(workload=SHAPE | {"rate": "40/s"}, device={"name": "cpu", "price": "2/h"})
    assert (result.sizing.replicas, result.sizing.cost_per_hour, study.measured) == (5, 10, [])
    assert result.is_confirmed(result.best)


def test_a_stricter_limit_measures_again_only_what_could_win():
    study = Changing(serve)
    first = study.start(SERVED, budget={"trials": 4})
    result = study.update(limits={"time_to_first_token": "1.5s"})
    assert (result.best.capacity, study.runs(), result.trials_spent) == (6, {4: 1, 8: 1, 7: 1}, 4)
    assert (outcomes(result)[1], result.trials[1].capacity) == ("due", None)
    back = study.update()
    assert ([trial.capacity for trial in back.trials], study.measured) == ([t.capacity for t in first.trials], [])


def test_a_trial_without_a_capacity_is_not_measured_on_a_return_to_its_limits():
    study = Changing(lambda *_: Report(attainment=0.5, time_to_first_token=1.0))
    study.start(SERVED, space={"x": [1]})
    assert (outcomes(study.update(limits={"time_to_first_token": "1.5s"})), study.measured) == ({1: "over_limit"}, [])
    assert (outcomes(study.update()), study.measured) == ({1: "over_limit"}, [])


def test_a_looser_limit_measures_again_all_but_what_misses_it_alone():
    study = Changing(serve)
    study.start(SERVED, limits={"time_to_first_token": "0.5s"})
    result = study.update(limits={"time_to_first_token": "0.75s"})
    assert (result.best.config, study.runs()) == ({"x": 7}, {4: 1, 1: 1, 7: 1})
    assert "the limit is 750 ms" in result.trials[3].reason


def test_a_trace_may_move_or_be_gone_but_not_change(tmp_path):
    (trace := tmp_path / "trace.jsonl").write_text(f"{json.dumps(SHAPE)}\n" * 5)
    study = Changing(serve)
    study.start(SERVED, workload={"trace": str(trace), "rate": "8/s"})
    moved = trace.rename(tmp_path / "moved.jsonl")
    assert study.update(workload={"trace": str(trace), "rate": "16/s"}).sizing.replicas == 2
    assert study.update(workload={"trace": str(moved), "rate": "24/s"}).sizing.replicas == 3
    assert study.measured == []
    moved.write_text(f"{json.dumps({'input_tokens': 10, 'output_tokens': 20})}\n" * 5)
    with pytest.raises(InputError, match=r"workload\.trace: .* has other requests"):
        study.update(workload={"trace": str(moved), "rate": "24/s"})
    with pytest.raises(InputError, match="seed was 0 and is 1"):
        study.update(seed=1)


def test_a_study_that_sent_chats_as_text_goes_on_so(tmp_path, monkeypatch):
    chat = {"messages": [{"role": "user", "content": "Hello there"}], "max_tokens": 10}
    (trace := tmp_path / "trace.jsonl").write_text(f"{json.dumps(chat)}\n" * 5)
    study = Changing(serve)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("tuner.traces.tokens.TokenCounter.lacks_chat_template", True)
        study.start(SERVED, workload={"trace": str(trace), "rate": "8/s"})
    result = study.update(workload={"trace": str(trace), "rate": "16/s"})
    assert {arrival.body for arrival in result.record.traffic.arrivals} == {None}
    assert study.measured == []
    with pytest.raises(InputError, match="workload"):
        study.update(workload={"trace": {"file": str(trace), "send": "logged"}, "rate": "16/s"})


def test_without_a_rate_a_trace_that_is_gone_gives_its_own(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("at,in,out\n" + "".join(f"{50 * n},20,10\n" for n in range(21)))
    named = {"file": str(trace), "time": "at", "time_unit": "ms", "input_tokens": "in", "output_tokens": "out"}
    study = Changing(serve)
    study.start(SERVED, workload={"trace": named, "rate": "8/s"})
    with pytest.raises(InputError, match="has other requests"):
        study.update(workload={"trace": named | {"input_tokens": "out", "output_tokens": "in"}})
    trace.unlink()
    sizing = study.update(workload={"trace": named}).sizing
    assert (sizing.rate, sizing.replicas) == (pytest.approx(20), 3)
    with pytest.raises(InputError, match=r"workload\.trace\.time_unit was ms and is s"):
        study.update(workload={"trace": named | {"time_unit": "s"}})


def test_a_study_that_did_not_store_its_traces_rate_asks_for_one(tmp_path):
    (trace := tmp_path / "trace.jsonl").write_text(f"{json.dumps(SHAPE)}\n" * 5)
    study = Changing(serve)
    record = study.start(SERVED, workload={"trace": str(trace), "rate": "8/s"}).record
    trace.unlink()
    older = record.updated(traffic=replace(record.traffic, trace_rate=None))
    with pytest.raises(InputError, match=r"which is gone.*the study has 8/s"):
        redefine(older, [], SERVED | {"workload": {"trace": str(trace)}})


def test_an_engine_that_fills_the_memory_limit_gets_a_space_and_a_baseline_for_the_new_one(tiny_llama):
    study = Changing(lambda config, request: serve({"x": 1}, request))
    with mock.patch.object(VllmBackend, "probe", return_value=Toolchain({"vllm": "0.20.0"}, "sm_90", ["0"])):
        study.start(SERVED, model=str(tiny_llama), backend="vllm", device="h100", space=None, budget={"trials": 1})
        result = study.update(limits=SERVED["limits"] | {"memory": "40GiB"}, budget={"trials": 3})
    assert [trial.set_aside or trial.outcome for trial in result.trials] == ["excluded", "ok", "ok"]
    assert max(study.runs("gpu_memory_utilization")) < 0.51
