import pytest

from search_spaces.knobs import lossy_settings

QUANTIZED = "fp8 i8 INT4 sym_int4 nf4 mxfp6 fp8_e5m2 Q4_K_M iq2_xxs q8_0 q4f16_1 m-Q5_K_S.gguf awq_marlin W4A16 4bit"
EXACT = ["fp16", "F16", "bfloat16", "fp32", "int16", "int32", "queue", "q1", "seq4", "x86", "8B", "-O3", 8, True, None]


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
