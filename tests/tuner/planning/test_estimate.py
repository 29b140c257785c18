import json

import pytest

from search_spaces.errors import InputError
from search_spaces.units import GIB
from tests.support.cli import tuner_in_process
from tests.support.estimates import CONFIGS, estimate


@pytest.fixture
def command(tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(CONFIGS["llama-2-7b"]))
    return lambda *arguments, **options: tuner_in_process("estimate", "--model", config, *arguments, **options)


def test_json(command):
    arguments = "--device dl2q.24xlarge --input-tokens 1024 --output-tokens 1024 --set DType=MXFP6 --json"
    result = json.loads(command(*arguments.split()).stdout)
    assert (result["fit"], result["unsupported"], result["suggestions"]) == ("fits", [], [])
    assert (result["parameters"], result["limit_bytes"], result["kv_bytes_per_token"]) == (6738415616, 15 * GIB, 524288)
    assert list(result["parts"]) == ["weights", "kv_cache", "activations", "runtime"]
    assert result["low_bytes"] < sum(result["parts"].values()) == result["peak_bytes"] < result["high_bytes"]


def test_text(command):
    text = " ".join(command("--device", "ai100-standard", "--memory", "12GiB").stdout.split())
    assert "weights 12.6 GiB" in text
    assert "limit 12 GiB" in text
    assert "too_big: even the low end is over the limit Any one of these changes fits: dtype=mx6" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set batch_size", "takes KNOB=VALUE"),
        ("--set batchsize=2", "--set batchsize: unknown knob; did you mean 'batch_size'?"),
        ("--set batch_size=0", "must be at least 1"),
        ("--set dtype=fp17", "did you mean 'fp16'?"),
        ("--set dtype=fp16 --set dtype=fp32", "given twice"),
        ("--memory 16", "is not a size"),
        ("--device gaudy2", "did you mean 'gaudi2'?"),
        ("--device inf2 --backend qaic", "does not run on inf2"),
        ("--backend command", "knows nothing of a model's memory"),
    ],
)
def test_bad_input(command, arguments, message):
    assert message in command(*arguments.split(), expect=2).stderr


def test_devices():
    assert "inf2.24xlarge 12 × inf2" in " ".join(tuner_in_process("devices").stdout.split())
    listed = {device["name"]: device for device in json.loads(tuner_in_process("devices", "--json").stdout)["devices"]}
    assert (listed["ai100-standard"]["memory_bytes"], listed["ai100-standard"]["cores"]) == (15 * GIB, 14)


def test_a_format_that_the_backend_lacks_has_figures():
    result = estimate("llama-2-7b", "h100", backend="iree", dtype="int4")
    assert result["unsupported"][0].startswith("the iree backend has no dtype int4")
    assert result["parts"]["weights"] == 6_476_005_376 * 4.125 / 8 + (2 * 32000 + 65) * 4096 * 2


def test_a_knob_that_the_backend_lacks_does_not_stop_suggestions():
    result = estimate("llama-2-7b", "ai100-standard", attention="fused")
    assert result["unsupported"] == ["the qaic backend has no knob attention"]
    assert result["suggestions"][0] == {"dtype": "mx6"}


def test_an_instance_has_only_so_many_devices():
    assert estimate("llama-2-7b", "inf2", tp_degree=8)["unsupported"] == []
    assert "has 2 devices" in estimate("llama-2-7b", "inf2.xlarge", tp_degree=8)["unsupported"][0]


def test_an_unknown_architecture_is_less_certain_and_says_so():
    known, guessed = (estimate(model, "ai100-pro") for model in ("llama-2-7b", "unknown"))
    assert guessed["low_bytes"] < 0.7 * known["low_bytes"] < 1.3 * known["high_bytes"] < guessed["high_bytes"]
    assert "novel is unknown" in guessed["notes"][0]


def test_a_model_without_a_kv_cache_is_refused():
    with pytest.raises(InputError, match="mamba"):
        estimate("mamba", "h100")


def test_suggestions_fit_and_free_ones_come_first():
    case, knobs = ("llama-2-7b", "gaudi2", (3968, 128), "gaudi"), {"batch_size": 24}
    suggestions = estimate(*case, **knobs)["suggestions"]
    assert suggestions[:2] == [{"attention": "fused"}, {"batch_size": 12}]
    assert {estimate(*case, **knobs | changes)["fit"] for changes in suggestions} == {"fits"}


def test_suggestions_change_several_knobs_only_where_one_is_not_enough():
    first, *_ = estimate("llama-2-13b", "arc-b580", (512, 512), batch_size=64)["suggestions"]
    assert first == {"dtype": "nf4", "batch_size": 2}
    assert estimate("llama-3.1-70b", "arc-a750")["suggestions"] == []


def test_suggestions_end_an_objection():
    assert estimate("llama-2-7b", "trn1", tp_degree=4)["suggestions"] == [{"tp_degree": 2}]


@pytest.mark.parametrize(("instance", "count"), [("p5.48xlarge", 8), ("inf2.48xlarge", 24), ("dl2q.24xlarge", 8)])
def test_a_large_model_uses_all_the_devices_of_an_instance(instance, count):
    assert estimate("llama-3.1-70b", instance)["config"]["tp_degree"] == count


def test_a_format_that_no_backend_has_leads_to_the_nearest_one():
    result = estimate("llama-3.1-8b", "a100-80gb", backend="iree", dtype="fp8")
    assert result["suggestions"] == [{"dtype": "int8"}]
    assert "--backend server" in estimate("llama-3.1-8b", "h100", kv_dtype="nf4")["notes"][-1]


def test_a_knob_that_only_vllm_has_leads_to_vllm():
    assert estimate("llama-3.1-8b", "cpu", max_num_seqs=8)["backend"] == "vllm"


def test_a_config_that_the_devices_backend_refuses_stays_with_it():
    result = estimate("llama-3.1-8b", "h100", block_seq_stride=24)
    assert (result["backend"], result["fit"], len(result["unsupported"])) == ("vllm", "refused", 1)
    assert "give --backend iree" in result["notes"][-1]


@pytest.mark.parametrize(
    ("model", "device", "knobs", "backend"),
    [
        ("mixtral-8x7b", "cpu", {}, "pytorch"),
        ("mixtral-8x7b", "h200", {"static_cache": True}, "pytorch"),
        ("llama-2-7b", "cpu", {"dtype": "int4"}, "pytorch"),
        ("llama-2-7b", "h100", {"dtype": "mx6"}, "iree"),
    ],
)
def test_what_the_first_backend_cannot_run_goes_to_one_that_can(model, device, knobs, backend):
    result = estimate(model, device, **knobs)
    assert (result["backend"], result["unsupported"]) == (backend, [])
    assert result["notes"][0].startswith(f"Using the {backend} backend, because")


def test_no_knob_is_suggested_for_a_backend_that_cannot_run_the_model():
    result = estimate("mixtral-8x7b", "h100", backend="iree")
    assert (result["fit"], result["suggestions"]) == ("too_big", [])
    assert "--backend vllm" in " ".join(result["notes"])


def test_a_model_that_its_backend_cannot_fit_is_sized_for_another_engine():
    assert (
        "on 2 × h100. `tuner init --backend server`" in estimate("mixtral-8x7b", "h100", backend="pytorch")["notes"][-1]
    )


def test_no_more_devices_are_suggested_than_one_machine_holds():
    assert all(changes.get("tp_degree", 1) <= 8 for changes in estimate("llama-3.1-70b", "t4")["suggestions"])
