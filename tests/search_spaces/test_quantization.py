"""Quantized checkpoints, sized from their configs and from their headers, and which settings count as lossy."""

import pytest

from search_spaces.errors import InputError
from search_spaces.knobs import lossy_settings
from search_spaces.shapes.reader import read_shape
from search_spaces.shapes.stored import summarize

SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
DENSE = {"model_type": "llama", "vocab_size": 1000, **SIZES}
SPARSE = DENSE | {"model_type": "qwen2_moe", "num_experts": 4, "moe_intermediate_size": 128}

QUANTIZED = "fp8 i8 INT4 sym_int4 nf4 mxfp6 fp8_e5m2 Q4_K_M iq2_xxs q8_0 q4f16_1 m-Q5_K_S.gguf awq_marlin W4A16 4bit"
EXACT = ["fp16", "F16", "bfloat16", "fp32", "int16", "int32", "queue", "q1", "seq4", "x86", "8B", "-O3", 8, True, None]


SPARSE |= {"shared_expert_intermediate_size": 128}
WEIGHTS = 512 * 256  # of up_proj
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}


def compressed(targets=("Linear",), ignore=("lm_head",), **weights):
    group = {"targets": targets, "weights": weights or {"num_bits": 8, "type": "float", "strategy": "channel"}}
    return {"quant_method": "compressed-tensors", "ignore": ignore, "config_groups": {"group_0": group}}


def stored(config, settings):
    shape = read_shape(config | {"quantization_config": settings})
    return {tensor.name: tensor.stored_bytes for tensor in shape.tensors if tensor.stored_bytes}


@pytest.mark.parametrize(
    ("settings", "dtype", "size"),
    [
        ({"quant_method": "fp8"}, "fp8", WEIGHTS + 4),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8", WEIGHTS + 8 * 4),
        ({"quant_method": "fbgemm_fp8"}, "fp8", WEIGHTS + 512 * 4),
        (AWQ, "int4", WEIGHTS / 2 + 1024 * 2 + 1024 / 2),
        (GPTQ, "int4", WEIGHTS / 2 + 1024 * 2 + 1024 / 2 + 256 * 4),
        (GPTQ | {"bits": 8, "group_size": -1}, "int8", WEIGHTS + 512 * 3 + 256 * 4),
        (NF4, "nf4", WEIGHTS / 2 + 2048 * 4),
        (NF4 | {"bnb_4bit_use_double_quant": True}, "nf4", WEIGHTS / 2 + 2048 + 8 * 4),
        ({"load_in_8bit": True}, "int8", WEIGHTS + 512 * 4),
        (compressed(), "fp8", WEIGHTS + 512 * 2),
        (compressed(num_bits=4, type="int", group_size=128), "int4", WEIGHTS / 2 + 1024 * 2),
        (compressed(num_bits=4, type="float", group_size=16), "nvfp4", WEIGHTS / 2 + WEIGHTS / 16),
        (compressed(num_bits=4, type="float", group_size=32), "mxfp4", WEIGHTS / 2 + WEIGHTS / 32),
        (NVFP4, "nvfp4", WEIGHTS / 2 + WEIGHTS / 16),
        ({"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8"}}, "fp8", WEIGHTS + 4),
    ],
)
def test_a_matrix_is_stored_with_its_scales_and_the_tables_stay_whole(settings, dtype, size):
    sizes = stored(DENSE, settings)
    assert (sizes["layers.1.mlp.up_proj"], len(sizes)) == (size, 2 * 7)
    assert read_shape(DENSE | {"quantization_config": settings}).quantization.dtype == dtype


@pytest.mark.parametrize(
    ("settings", "left_whole"),
    [
        (AWQ | {"modules_to_not_convert": ["gate", "mlp.gate", "visual"]}, []),
        (AWQ | {"modules_to_not_convert": ["model.layers.0."]}, ["layers.0."]),
        (NF4 | {"llm_int8_skip_modules": ["model.language_model.layers.1.mlp"]}, ["layers.1.mlp"]),
        (NVFP4 | {"exclude_modules": ["model.layers.*.self_attn", "*shared_expert*"]}, ["self_attn", "shared_expert"]),
        (compressed(ignore=["lm_head", "re:.*mlp.gate$", "re:model.layers.0.self_attn.*"]), ["layers.0.self_attn"]),
        (compressed(targets=[r"re:.*experts\.\d+\..*proj$"]), ["self_attn", "shared_expert"]),
        (GPTQ | {"dynamic": {"-:.*attn.*": {}, "+:.*down_proj": {"bits": 8}}}, ["self_attn"]),
        ({"quant_method": "mxfp4"}, ["self_attn", "shared_expert"]),
    ],
)
def test_the_modules_that_a_config_leaves_unquantized(settings, left_whole):
    expected = {name for name in stored(SPARSE, AWQ) if not any(part in name for part in left_whole)}
    assert set(stored(SPARSE, settings)) == expected


def test_compressed_tensors_quantizes_a_head_that_it_does_not_ignore():
    assert "lm_head" in stored(DENSE, compressed(ignore=[]))


@pytest.mark.parametrize(
    "settings",
    [{"quant_method": "aqlm"}, NVFP4 | {"quant_algo": "FP3"}, AWQ | {"bits": "4"}, compressed(ignore=["re:("])],
)
def test_a_config_that_does_not_tell_the_sizes_is_refused(settings):
    with pytest.raises(InputError, match="safetensors headers"):
        stored(DENSE, settings)


HEADER = [
    ("model.embed_tokens.weight", "BF16", [1000, 256]),
    ("lm_head.weight", "BF16", [1000, 256]),
    ("model.layers.0.packed", "I32", [100_000]),
    ("model.layers.1.scales", "F16", [5_000]),
    ("model.layers.2.packed", "I32", [50_000]),  # for speculative decoding
    ("mtp.layers.0.packed", "I32", [50_000]),
    ("model.visual.blocks.0.weight", "BF16", [7_000]),
]


@pytest.mark.parametrize("settings", [AWQ, {"quant_method": "aqlm"}, None])
def test_headers_give_the_sizes_whatever_the_config_says(settings):
    config = DENSE | {"quantization_config": settings, "num_nextn_predict_layers": 1}
    shape = read_shape(config, summarize(HEADER, config))
    total = sum(t.stored_bytes * t.copies if t.stored_bytes else 2 * t.parameters for t in shape.tensors)
    assert total == pytest.approx(2 * 2 * 256_000 + 410_000)
    assert (shape.parameters, shape.tower_parameters) == (read_shape(DENSE).parameters, 7_000)
    assert shape.quantization


def test_headers_count_the_parameters_of_an_unknown_architecture():
    config, header = DENSE | {"model_type": "new"}, [*HEADER[:2], ("model.layers.0.weight", "BF16", [777_777])]
    assert read_shape(config, summarize(header, config)).parameters == 2 * 256_000 + 777_777


@pytest.mark.parametrize("value", QUANTIZED.split())
def test_a_quantized_format_is_lossy_under_any_name(value):
    assert lossy_settings({"batch_size": 4, "anything": value}) == ["anything"]


@pytest.mark.parametrize("value", EXACT)
def test_other_values_are_not(value):
    assert lossy_settings({"anything": value}) == []


@pytest.mark.parametrize("name", ["--load-in-4bit", "-mxfp6-matmul", "USE_FP8", "quantize"])
def test_a_switch_for_a_format_is_lossy_while_it_is_on(name):
    assert [bool(lossy_settings({name: value})) for value in (True, "1", False, "0", None)] == [1, 1, 0, 0, 0]


def test_a_knob_for_quantization_is_lossy_unless_it_names_a_float():
    assert [bool(lossy_settings({"quantization": value})) for value in ("smooth", "none", "bf16")] == [1, 0, 0]
    assert lossy_settings({"quantum": 5, "quantile": 0.9}) == []
