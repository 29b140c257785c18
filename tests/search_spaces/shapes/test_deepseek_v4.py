"""DeepSeek-V4's shape, against transformers' own model and the published sizes of V4-Flash."""

import pytest

from benchmarks.memory.architectures import compare
from search_spaces.memory.layout import Layout
from search_spaces.shapes.reader import read_shape
from tests.support.recent_models import model


def test_every_kind_of_layer_has_exact_parameters():
    assert compare("deepseek_v4", {"num_hidden_layers": 3, "compress_ratios": [0, 4, 128]}) == ("exact", "")


def test_the_experts_take_four_bits_and_the_cache_is_compressed():
    shape = read_shape(model("deepseek-v4-flash").config)
    layout = Layout.usual(shape, {"dtype": "bf16"})
    assert shape.parameters == pytest.approx(284e9, rel=0.005)
    assert 4.25 < 8 * layout.weight_bytes / shape.parameters < 4.5
    entries = 43 * 128 * 512 + 21 * 2**18 * (512 + 128) + 20 * 2**13 * 512
    assert layout.cache_bytes(1, 2**20, within_windows=True) == 2 * entries
