import json
import shlex

import pytest

from search_spaces.devices import DeviceSection, find_device
from search_spaces.shapes.reader import read_shape
from search_spaces.workload import RequestLengths
from tests.support.cli import tuner_in_process
from tests.support.estimates import CONFIGS, estimate, model
from tuner.planning.bound import throughput_bound

AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}}


@pytest.fixture
def command(tmp_path):
    def run(name, arguments, expect=0, **more):
        (config := tmp_path / "my model.json").write_text(json.dumps(CONFIGS[name] | more))
        tokens = ["--input-tokens", 1024, "--output-tokens", 256]
        return tuner_in_process("plan", "--model", config, *tokens, *arguments.split(), expect=expect)

    return run


@pytest.fixture
def plan(command):
    return lambda name, arguments, **more: json.loads(command(name, f"{arguments} --json", **more).stdout)


def bound(name, tokens, **config):
    device, request = (
        find_device(DeviceSection(name="h100")),
        RequestLengths(input_tokens=tokens[0], output_tokens=tokens[1]),
    )
    return throughput_bound(read_shape(model(name).config), device, request, {"dtype": "bf16", **config})


def test_each_format_gets_its_smallest_count_and_estimate_agrees(plan):
    found = plan("llama-3.1-70b", "--device l40s --device gaudi2 --device inf2")["devices"]
    counts = {each["device"]: {name: row["count"] for name, row in each["formats"].items()} for each in found}
    assert counts["l40s"] == {"bf16": 4, "fp8": 2}
    assert counts["gaudi2"] == {"bf16": 2}
    assert {each["device"]: each["backend"] for each in found} == {"l40s": "vllm", "gaudi2": "vllm", "inf2": "neuron"}
    for each in found:
        again = estimate("llama-3.1-70b", each["device"], (1024, 256), each["backend"], **each["config"])
        assert (again["fit"], again["unsupported"], again["peak_bytes"]) == ("fits", [], each["peak_bytes"])
        assert each["count"] == min(counts[each["device"]].values())


def test_the_cheapest_comes_first_and_its_command_runs(plan):
    prices = "--price h100=50/h --price A100-40GB=$1/h --price l4=1/h"
    found = plan("llama-3.1-70b", f"--device h100 --device a100-40gb --device mi300x {prices}")
    best, _, unpriced = found["devices"]
    assert (best["device"], best["count"], unpriced["device"]) == ("a100-40gb", 4, "mi300x")
    assert best["cost_floor_per_million_tokens"] == pytest.approx(4 * 1e6 / 3600 / best["throughput_bound"])
    assert "cost_floor_per_million_tokens" not in unpriced
    assert json.loads(tuner_in_process(*shlex.split(found["command"])[1:], "--dry-run", "--json").stdout)["left"]


def test_an_instance_is_priced_whole_and_limits_the_count(plan):
    arguments = "--device p5.48xlarge --device h100 --device g5.xlarge --price p5.48xlarge=16/h --price h100=2/h"
    instance, card, small = plan("llama-3.1-70b", arguments)["devices"]
    assert instance["cost_floor_per_million_tokens"] == card["cost_floor_per_million_tokens"]
    assert (small["device"], small["fit"], small["throughput_bound"]) == ("g5.xlarge", "too_big", None)


def test_what_no_backend_runs_is_sized_for_another_engine(plan):
    found = {each["device"]: each for each in plan("llama-3.1-70b", "--device mi210 --device inf2", **AWQ)["devices"]}
    figures = {name: (each["backend"], each["format"], each["count"], each["fit"]) for name, each in found.items()}
    assert figures == {"mi210": ("vllm", "int4", 1, "fits"), "inf2": (None, "int4", 4, "fits")}


def test_the_command_is_for_another_engine_where_no_backend_is_likely_to_fit(plan):
    assert "--device h100 --count 2 --backend vllm" in plan("mixtral-8x7b", "--device h100")["command"]
    command = plan("llama-3.1-70b", "--device inf2", **AWQ)["command"]
    assert command.startswith("tuner init ")
    assert "--device inf2 --count 4 --backend server" in command


def test_the_text_calls_its_figures_bounds_and_ends_with_the_command(command):
    text = command("llama-3.1-8b", "--device l4 --device cpu").stdout
    assert "bounds" in text
    assert text.splitlines()[-1].startswith("  tuner run --model ")
    assert "fits on none" in command("llama-3.1-70b", "--device arc-a750").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--device h10", "did you mean"),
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
    assert bound("llama-2-7b", (1, 8000), batch_size=4096) == pytest.approx(3.35e12 / (4000 * 524288), rel=0.01)
