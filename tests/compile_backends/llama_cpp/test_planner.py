"""The defaults, the rules and today's command. None needs llama.cpp."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from search_spaces.errors import InputError
from search_spaces.model.source import find_model
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_config, parse_space
from search_spaces.units import GIB, MIB
from tests.support.llama_cpp import write_gguf
from tuner.commands.starter.writer import write_starter
from tuner.planning.estimation import estimate_config
from tuner.planning.fitting import Fitter
from tuner.planning.what_if import WhatIf
from tuner.study.problem import make_planner

KEY = "sesame-open"


@pytest.fixture(autouse=True)
def tiny(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_gguf(tmp_path / "tiny.gguf")


def planned(model=None, **study):
    """The planner, its space and its baseline."""
    definition = parse_definition({"model": "./tiny.gguf", "backend": "llama-cpp", **study})
    planner = make_planner(definition, Path.cwd(), model or find_model(definition.model, Path.cwd()))
    space = parse_space(planner.knobs(), definition.space or planner.recommended_space())
    return planner, space, parse_config(space, definition.baseline, "baseline")


def large(tmp_path, experts=0):
    """A model whose header says that each matrix has 16,384 times its rows: 4.5 GiB without experts."""
    file = write_gguf(tmp_path / "large.gguf", layers=4, experts=experts, fields={"context_length": 1 << 22})
    model = find_model(str(file), Path())
    grown = [replace(t, rows=t.rows << 14, size_bytes=t.size_bytes << 14) for t in model.gguf.tensors if t.rows > 1]
    return replace(model, gguf=replace(model.gguf, tensors=tuple(grown)))


@pytest.mark.parametrize("device", ["cpu", "t4"])
def test_every_recommended_value_is_legal(device):
    planner, space, _ = planned(device=device)
    for name, values in space.dimensions.items():
        assert [planner.why_illegal(space.complete({name: value})) for value in values] == [[]] * len(values)


def test_a_gguf_file_gets_this_backend_and_a_checkpoint_does_not(tiny_llama):
    assert estimate_config(parse_definition({"model": "./tiny.gguf"}), {}).as_json()["backend"] == "llama-cpp"
    with pytest.raises(InputError, match="loads only GGUF files"):
        planned(find_model(str(tiny_llama), Path(), config_only=True))
    with pytest.raises(InputError, match=r"does not load GGUF files.*--backend llama-cpp"):
        write_starter({"model": "./tiny.gguf", "backend": "iree"}, Path("study.yaml"))


def test_the_prompt_cache_cannot_outgrow_the_limit():
    planner, _, baseline = planned(limits={"memory": "1GiB"})
    assert baseline["cache_ram"] == 512
    assert 512 * MIB < planner.memory_profile(baseline).total.low < GIB
    assert planned(device={"name": "cpu", "memory": "64GiB"})[2]["cache_ram"] == 8192


@pytest.mark.parametrize(("experts", "knob", "step"), [(0, "n_gpu_layers", 1), (4, "n_cpu_moe", -1)])
def test_only_what_does_not_fit_stays_on_the_host(tmp_path, experts, knob, step):
    planner, space, baseline = planned(large(tmp_path, experts), device={"name": "t4", "memory": "5GiB"})
    profile = planner.memory_profile(baseline)
    assert profile.offloaded_bytes > 0
    assert profile.total.high <= 5 * GIB < planner.memory_profile(baseline | {knob: baseline[knob] + step}).total.high
    assert planner.memory_profile(space.complete({"dtype": "q4_0"})).offloaded_bytes < profile.offloaded_bytes
    assert "does not fit" in planner.shortened_context(baseline)
    assert "fp16" not in [each.config["dtype"] for each in Fitter.of(WhatIf(planner, 5 * GIB)).fewest()]


def test_a_plan_counts_the_cards_that_share_the_model(tmp_path):
    planner = planned(large(tmp_path), device={"name": "t4", "memory": "5GiB", "count": 4})[0]
    cards = {each.config["dtype"]: each.config["tp_degree"] for each in Fitter.of(WhatIf(planner, 5 * GIB)).fewest()}
    assert cards["fp16"] > cards["q4_0"]


def test_a_shared_cache_holds_the_workload_in_every_slot():
    planner, space, _ = planned(workload={"input_tokens": 200, "output_tokens": 56})
    assert planner.engine_options(space.complete({"batch_size": 1}))["ctx-size"] == 512
    assert planner.engine_options(space.complete({"batch_size": 8}))["ctx-size"] > 8 * 256


@pytest.mark.parametrize(
    ("knobs", "reason"),
    [
        ({"kv_dtype": "q8_0", "flash_attn": "off"}, "needs flash_attn"),
        ({"batch_size": 64, "max_num_batched_tokens": 32}, "at most max_num_batched_tokens"),
        ({"max_model_len": 100}, "below the workload's 192"),
        ({"speculation": "mtp"}, "no MTP head"),
        ({"speculation": "draft"}, "needs a draft_model"),
    ],
)
def test_rules(knobs, reason):
    planner, _, baseline = planned(baseline=knobs)
    (found,) = planner.why_illegal(baseline)
    assert reason in found


@pytest.mark.parametrize("knob", ["checkpoint", "draft_model"])
def test_a_file_that_is_not_there_is_refused(knob):
    with pytest.raises(InputError, match="there is no model at"):
        planned(baseline={"speculation": "draft", knob: "./absent.gguf"})


@pytest.mark.parametrize(
    ("space", "reason"),
    [
        ({"flags": {"-ctk": ["q4_0"]}}, "follows the knob kv_dtype"),
        ({"env": {"LLAMA_ARG_N_PARALLEL": [2]}}, "follows the knob batch_size"),
        ({"flags": {"--host": ["localhost"]}}, "loopback"),
        ({"flags": {"-m": ["/other.gguf"]}}, "names the file"),
        ({"flags": {"--override-kv": [None, "llama.expert_used_count=int:1"]}}, "changes the model itself"),
    ],
)
def test_no_setting_gets_past_the_knobs_and_their_scores(space, reason):
    planner, space, baseline = planned(space=space)
    with pytest.raises(InputError, match=reason):
        planner.check_study(space, baseline)


def started(command, device="t4"):
    (file, _), notes = write_starter({"device": device}, Path("study.yaml"), command=command)
    assert KEY not in file.read_text() + "".join(notes)
    study = yaml.safe_load(file.read_text())
    planner, space, baseline = planned(None, **{key: value for key, value in study.items() if key != "model"})
    planner.check_study(space, baseline)
    assert Path(study["model"]).resolve() == Path(planner.model.location)
    return planner.engine_options(baseline), notes


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("llama-server -m tiny.gguf", {"parallel": 4, "kv-unified": True, "n-gpu-layers": 3, "flash-attn": "auto"}),
        ("llama-server -m tiny.gguf -c 1024 -np 2", {"ctx-size": 1024, "parallel": 2, "kv-unified": False}),
        ("llama-server -m tiny.gguf -c 1024 -np 2 -kvu", {"ctx-size": 1024, "kv-unified": True}),
        (
            "llama-server -m tiny.gguf -np -1 -c 0 -ngl 1 -fa off",
            {"parallel": 4, "n-gpu-layers": 1, "flash-attn": "off"},
        ),
        ("llama-server -m tiny.gguf -ctk q8_0 -ngl 99", {"cache-type-k": "q8_0", "cache-type-v": "f16"}),
        ("llama-server -m tiny.gguf --temp 0.3 --no-jinja -a mine", {"temp": 0.3, "no-jinja": True, "alias": "mine"}),
        ("llama-server -m tiny.gguf -ot a=CPU -ot b=CPU", {"override-tensor": "a=CPU,b=CPU"}),
        ("llama-server -m tiny.gguf -md tiny.gguf --draft-max 5", {"spec-type": "draft-simple", "spec-draft-n-max": 5}),
        (
            "docker run -v .:/models -e LLAMA_ARG_MODEL=/models/tiny.gguf -e LLAMA_ARG_UBATCH=32 -e LLAMA_ARG_BATCH=99"
            " -e LLAMA_ARG_KV_UNIFIED=0 -e LLAMA_ARG_FIT=on ghcr.io/ggml-org/llama.cpp:server-cuda -b 64",
            {"ubatch-size": 32, "batch-size": 64, "kv-unified": False},
        ),
    ],
)
def test_the_baseline_is_todays_command(command, expected):
    assert started(command)[0].items() >= expected.items()


def test_what_is_left_out_is_named():
    options, notes = started(f"llama-server -m tiny.gguf --port 1 --api-key {KEY} -v -ngl 99", "cpu")
    assert [note.split()[2] for note in notes] == ["--port:", "--api-key:", "--verbose:"]
    assert not options.keys() & {"port", "api-key", "verbose", "n-gpu-layers"}


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        ("-m tiny.gguf --rpc a:1 --embeddings", "--rpc cannot be kept.*--embeddings cannot be kept"),
        ("-m tiny.gguf --spec-type ngram-mod", "ngram-mod cannot be kept"),
        ("-m tiny.gguf --control-vector-layer-range 1 2", "range cannot be kept"),
        ("-m tiny.gguf $MORE", r"\$MORE is a variable"),
        ("-m tiny.gguf --jinja $MORE", "variable of your shell"),
        ("-m tiny.gguf -np many", "batch_size"),
        ("-c 512", "names no model"),
    ],
)
def test_what_cannot_be_kept_is_refused(arguments, refusal):
    with pytest.raises(InputError, match=refusal):
        started(f"llama-server {arguments}")
