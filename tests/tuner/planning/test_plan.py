import json
import math
import shlex

import numpy as np
import pytest
import yaml

from search_spaces.devices import DeviceSection, find_device
from search_spaces.memory.layout import Layout
from search_spaces.shapes.reader import read_shape
from search_spaces.workload import RequestLengths
from tests.support.cli import tuner_in_process
from tests.support.estimates import CONFIGS, estimate, model
from tuner.planning.step_time import throughput_bound

LIMITS = "--time-to-first-token 1.5s --time-per-output-token 60ms"
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}}


@pytest.fixture
def command(tmp_path):
    def run(name, arguments, expect=0, **more):
        (config := tmp_path / "my model.json").write_text(json.dumps(CONFIGS[name] | more))
        tokens = [] if "--trace" in arguments else ["--input-tokens", 1024, "--output-tokens", 256]
        return tuner_in_process("plan", "--model", config, *tokens, *arguments.split(), expect=expect)

    return run


@pytest.fixture
def plan(command):
    return lambda name, arguments, **more: json.loads(command(name, f"{arguments} --json", **more).stdout)


@pytest.fixture
def trace(tmp_path):
    """Ten minutes of chats at about 2 requests a second, from a seed."""

    def write(burst=0, with_times=True):
        random = np.random.default_rng(0)
        times = np.sort([*random.uniform(0, 600, 1200), *random.uniform(300, 305, burst)])
        rows = [f"{1.7e9 + time:.3f},{random.integers(200, 2000)},{random.integers(20, 200)}" for time in times]
        lines = ["timestamp,input_tokens,output_tokens", *rows]
        file = tmp_path / "trace.csv"
        file.write_text("\n".join(line if with_times else line.partition(",")[2] for line in lines))
        return file

    return write


def bound(name, tokens, batch=1, dtype="bf16", **config):
    device, request = (
        find_device(DeviceSection(name="h100")),
        RequestLengths(input_tokens=tokens[0], output_tokens=tokens[1]),
    )
    layout = Layout.usual(read_shape(model(name).config), {"dtype": dtype, **config})
    return throughput_bound(layout, dtype, device, request, batch)


def test_estimate_agrees_with_each_row(plan):
    found = plan("llama-3.1-70b", "--device l40s --device gaudi2 --device inf2")["devices"]
    formats = {each["device"]: (each["backend"], *each["formats"]) for each in found}
    assert formats == {"l40s": ("vllm", "bf16", "fp8"), "gaudi2": ("vllm", "bf16"), "inf2": ("neuron", "bf16", "fp16")}
    for each in found:
        again = estimate("llama-3.1-70b", each["device"], (1024, 256), each["backend"], **each["config"])
        assert (again["fit"], again["unsupported"], again["peak_bytes"]) == ("fits", [], each["peak_bytes"])
        assert not each["speed"] or each["speed"]["throughput"]["likely"] < each["throughput_bound"]
    assert (found[-1]["device"], found[-1]["speed"], found[-1]["sizing"]) == ("inf2", None, None)


def test_a_row_is_the_cheapest_count_and_not_the_smallest(plan):
    """One H100 holds the weights, but leaves no room for a batch. Two were measured at 0.63 with 64 clients."""
    (row,) = plan("llama-3.3-70b-fp8", "--device h100 --price h100=2.50/h")["devices"]
    assert row["count"] > 1
    assert row["cost_floor_per_million_tokens"] < row["sizing"]["cost_per_million_tokens"] < 1.2


def test_without_a_rate_limits_shrink_the_batch(plan):
    free, limited, hopeless = (
        plan("llama-3.1-8b", f"--device g6e.xlarge {limit}")["devices"][0]
        for limit in ("", "--time-per-output-token 40ms", "--time-per-output-token 1ms")
    )
    assert limited["speed"]["time_per_output_token"]["high"] <= 0.04 < free["speed"]["time_per_output_token"]["high"]
    assert limited["config"]["batch_size"] < free["config"]["batch_size"]
    assert (hopeless["sizing"]["replicas"], hopeless["broken_limit"]) == (None, "time_per_output_token")


def test_a_fleet_keeps_the_limits_and_whole_instances_are_paid_for(plan, trace):
    arguments = f"--trace {trace()} --rate 20/s {LIMITS} --device p5.48xlarge --price p5.48xlarge=16/h"
    found = plan("llama-3.1-70b", arguments)
    (row,) = found["devices"]
    sizing = row["sizing"]
    assert sizing["attainment"] >= sizing["attainment_low"] >= 0.95
    assert sizing["devices"] == row["count"] * sizing["replicas"] >= row["count"] * row["likely_replicas"]
    assert sizing["devices"] == min(each["sizing"]["devices"] for each in row["formats"].values())
    assert sizing["cost_per_month"] == pytest.approx(math.ceil(sizing["devices"] / 8) * 16 * 730)
    # The arithmetic of the prompts alone, at the peak 8-bit rate.
    assert sizing["devices"] > 20 * 1100 * 2 * 70e9 / 1978e12
    assert f"--rate 20/s {LIMITS}" in found["command"]


def test_a_burst_takes_more_devices_than_the_same_busiest_minute_without_it(plan, trace):
    def devices(burst):
        arguments = f"--trace {trace(burst)} --rate 8/s {LIMITS} --device g6e.xlarge"
        return plan("llama-3.1-8b", arguments)["devices"][0]["sizing"]["devices"]

    assert devices(burst=300) > 2 * devices(burst=0)


def test_limits_that_no_fleet_keeps(command, plan):
    arguments = "--rate 1/s --time-to-first-token 20ms --device l4 --device inf2"
    found = plan("llama-3.1-8b", arguments)
    row = found["devices"][0]
    assert (found["command"], row["sizing"]["replicas"], row["broken_limit"]) == (None, None, "time_to_first_token")
    assert "No device is predicted to keep the limits" in command("llama-3.1-8b", arguments).stdout


def test_a_limit_inside_the_range_gets_no_safe_count(plan):
    (alone,) = plan("llama-3.1-8b", "--device g6.xlarge --time-per-output-token 1ms")["devices"]
    limit = 1.15 * alone["formats"]["fp8"]["speed"]["time_per_output_token"]["likely"]
    (row,) = plan("llama-3.1-8b", f"--device g6.xlarge --rate 1/min --time-per-output-token {limit:.4f}s")["devices"]
    assert (row["format"], row["likely_replicas"], row["sizing"]["replicas"]) == ("fp8", 1, None)


def test_a_trace_without_times_gets_one_replica_and_is_asked_for_a_rate(plan, trace):
    found = plan("llama-3.1-8b", f"--trace {trace(with_times=False)} --device g6.xlarge")
    assert found["devices"][0]["sizing"]["rate"] is None
    assert any("--rate" in note for note in found["notes"])


def test_a_study_from_init_is_planned_with_its_price_and_formats(tmp_path, trace, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(CONFIGS["llama-3.1-8b"]))
    (tmp_path / "in").mkdir()
    given = f"--model model.json --device l40s --trace {trace().name} --rate 4/s {LIMITS} --out in/study.yaml"
    tuner_in_process("init", *given.split())
    study = yaml.safe_load((file := tmp_path / "in/study.yaml").read_text())
    assert study["workload"] == {"trace": "../trace.csv", "rate": "4/s"}
    file.write_text(json.dumps(study | {"device": {"name": "l40s", "price": "1/h"}, "space": {"dtype": ["bf16"]}}))
    found = json.loads(tuner_in_process("plan", file, "--device", "l40s", "--json").stdout)
    (row,) = found["devices"]
    assert (list(row["formats"]), row["sizing"]["rate"]) == (["bf16"], 4)
    assert row["sizing"]["cost_per_month"] == 730 * row["sizing"]["devices"]
    assert "--device" not in found["command"]  # which would replace the file's device, and its price
    lengths = ["--input-tokens", 10, "--dry-run", "--json"]  # they replace the file's trace
    assert json.loads(tuner_in_process(*shlex.split(found["command"])[1:], *lengths).stdout)["left"]


def test_the_cheapest_comes_first(plan):
    prices = "--price h100=50/h --price A100-40GB=$1/h --price l4=1/h"
    found = plan("llama-3.1-8b", f"--device h100 --device a100-40gb --device mi300x {prices}")
    best, _, unpriced = found["devices"]
    assert (best["device"], unpriced["device"]) == ("a100-40gb", "mi300x")
    price = best["count"] * 1e6 / 3600
    assert best["cost_floor_per_million_tokens"] == pytest.approx(price / best["throughput_bound"])
    assert best["sizing"]["cost_per_million_tokens"] == pytest.approx(price / best["speed"]["throughput"]["likely"])
    assert "cost_floor_per_million_tokens" not in unpriced
    assert "--input-tokens 1024 --output-tokens 256 --device a100-40gb" in found["command"]


def test_an_instance_is_priced_whole_and_limits_the_count(plan):
    arguments = "--device p5.48xlarge --device h100 --device g5.xlarge --price p5.48xlarge=16/h --price h100=2/h"
    instance, card, small = plan("llama-3.1-70b", arguments)["devices"]
    assert instance["cost_floor_per_million_tokens"] == card["cost_floor_per_million_tokens"]
    assert (small["device"], small["fit"], small["throughput_bound"]) == ("g5.xlarge", "too_big", None)


def test_what_no_backend_runs_is_sized_for_another_engine(plan):
    found = {each["device"]: each for each in plan("llama-3.1-70b", "--device mi210 --device inf2", **AWQ)["devices"]}
    figures = {name: (each["backend"], each["format"], each["count"], each["fit"]) for name, each in found.items()}
    assert figures == {"mi210": ("vllm", "int4", 1, "fits"), "inf2": (None, "int4", 4, "fits")}


def test_a_format_that_the_serving_engine_refuses_is_sized_for_another(plan):
    (row,) = plan("gpt-oss-20b", "--device t4")["devices"]
    assert (row["backend"], row["fit"], row["speed"]) == (None, "fits", None)


def test_the_command_is_for_another_engine_where_no_backend_is_likely_to_fit(plan):
    assert plan("mixtral-8x7b", "--device h100")["command"].endswith("--backend vllm")
    command = plan("llama-3.1-70b", "--device inf2", **AWQ)["command"]
    assert command.startswith("tuner init ")
    assert "--device inf2 --count 4 --backend server" in command


def test_the_text_calls_its_figures_predictions_and_ends_with_the_command(command):
    text = command("llama-3.1-8b", "--device l4 --device cpu").stdout
    assert "predictions" in text
    assert text.splitlines()[-1].startswith("  tuner run --model ")
    assert "fits on none" in command("llama-3.1-70b", "--device arc-a750").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--device h10", "did you mean"),
        ("--rate 1000000/s", "the most that are simulated"),
        ("--rate 20", "is not a rate"),
        ("--trace absent.csv", "absent.csv"),
        ("--device l4 --backend neuron", "does not run on l4"),
        ("--price h100", "takes DEVICE=PRICE"),
        ("--price h100=2.50", "is not a price"),
        ("--price h10=2/h", "unknown device"),
        ("--price l4=1/h --price L4=2/h", "given twice"),
        ("--price l4=$1/h --price t4=€1/h", "one currency"),
    ],
)
def test_bad_input(command, arguments, message):
    assert message in command("llama-3.1-8b", arguments, expect=2).stderr


def test_one_sequence_is_bound_by_reading_the_weights_that_it_uses():
    assert bound("llama-3.1-8b", (8, 64)) == pytest.approx(3.35e12 / (2 * 7.505e9), rel=0.01)
    assert bound("mixtral-8x7b", (8, 64), tp_degree=2) == pytest.approx(2 * 3.35e12 / (2 * 12.75e9), rel=0.01)


def test_long_prompts_are_bound_by_arithmetic():
    assert bound("llama-3.1-8b", (4000, 1)) == pytest.approx(989e12 / (2 * 6.98e9 * 4000), rel=0.01)
    assert bound("llama-3.1-8b", (4000, 1), dtype="fp8") == pytest.approx(2 * bound("llama-3.1-8b", (4000, 1)))


def test_large_batches_are_bound_by_reading_the_cache():
    assert bound("llama-2-7b", (1, 8000), batch=4096) == pytest.approx(3.35e12 / (4000 * 524288), rel=0.01)
