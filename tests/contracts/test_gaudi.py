"""The gaudi worker, its stand-ins and its table of families, against the vendor's source."""

import ast
import re
from pathlib import Path

import pytest

from compile_backends.gaudi import families
from tests.contracts import vendors
from tests.contracts.checker import check_stand_in, check_worker
from tests.support.intel import STAND_INS

WORKER = sorted((Path(families.__file__).parent / "runtime").glob("*.py"))
GENERATION = "optimum.habana.transformers.generation"
INHERITED = ("max_new_tokens", "pad_token_id", "use_cache")  # from transformers' GenerationConfig
FOLDERS = {"gemma3_text": "gemma3"}


@pytest.fixture(scope="module")
def habana():
    return vendors.wheel("optimum-habana", "1.21.2", "OPTIMUM_HABANA_SOURCE")


def test_optimum_habana_has_what_we_use(habana):
    options = [node.attr for node in ast.walk(habana.find(f"{GENERATION}.GaudiGenerationConfig").node) if _stores(node)]
    assert check_stand_in(STAND_INS / "gaudi", "optimum.habana", habana) == []
    assert check_worker(WORKER, "optimum.habana", habana, passed_on=[*options, *INHERITED]) == []


def _stores(node):
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)


def test_neural_compressor_has_what_we_use():
    real = vendors.wheel("neural-compressor-pt", "3.10", "NEURAL_COMPRESSOR_SOURCE")
    assert check_stand_in(STAND_INS / "gaudi", "neural_compressor", real) == []
    assert check_worker(WORKER, "neural_compressor", real) == []
    patched = real.find("neural_compressor.torch.algorithms.fp8_quant._quant_common.helper_modules.PatchedKVCache")
    assert "self.org_allocate = mod.allocate" in ast.unparse(patched.node)


def test_the_pytorch_bridge_has_what_we_use():
    """The variable names the folder `python_packages` of gaudi-pytorch-bridge."""
    real = vendors.checkout("habana-torch-plugin", "GAUDI_BRIDGE_SOURCE")
    assert check_stand_in(STAND_INS / "gaudi", "habana_frameworks", real) == []
    assert 'assert is_torch_fork, f"Stock PyTorch version {run_time_ver} is not' in real.text("habana_frameworks.torch")


def modeling(habana, family):
    folder = FOLDERS.get(family, family)
    text = habana.text(f"optimum.habana.transformers.models.{folder}.modeling_{folder}")
    assert text, family
    return text


@pytest.mark.parametrize(
    ("option", "ours"),
    [
        ("trim_logits", families.WITH_TRIMMED_LOGITS),
        ("use_flash_attention", families.WITH_FLASH_ATTENTION),
        ("cache_idx", families.WITH_INTERNAL_BUCKETS),
        ("reuse_cache", families.WITH_CACHE_REUSE | {"gemma3_text"}),  # which `generate` refuses: see below
    ],
)
def test_an_option_is_a_knob_for_just_the_families_that_pass_it_on(habana, option, ours):
    passing = {family for family in families.WITH_STATIC_SHAPES if f'kwargs.get("{option}"' in modeling(habana, family)}
    assert passing == ours


def test_these_families_create_their_cache_in_the_dtype_of_their_weights(habana):
    def follows_weights(text):
        return re.search(r"past_key = torch\.zeros\([^)]*weight[._]dtype", text) and "hp_dtype" not in text

    found = {family for family in families.WITH_STATIC_SHAPES if follows_weights(modeling(habana, family))}
    assert found == families.WITH_CACHE_LIKE_WEIGHTS


def test_every_reused_cache_keeps_its_prompt_length_where_we_set_it(habana):
    shared = habana.text("optimum.habana.transformers.models.modeling_all_models")
    for family in families.WITH_CACHE_REUSE:
        text = own if "class KVCache" in (own := modeling(habana, family)) else shared
        assert "assert self.inp_seq_len == inp_seq_len" in text, family
        assert "self.update(self.cache, cur, dim, idx, self.inp_seq_len)" in text, family


def test_deepspeed_gets_the_listing_that_the_library_would_write(habana):
    text = habana.text("optimum.habana.checkpoint_utils")
    assert '{"type": "ds_model", "checkpoints": checkpoint_files, "version": 1.0}' in text


def test_generate_allows_the_families_that_we_give_buckets_and_a_reused_cache(habana):
    tree = habana.find(f"{GENERATION}.utils").node
    (static,) = (n.value for n in tree.body if ast.unparse(n).startswith("MODELS_OPTIMIZED_WITH_STATIC_SHAPES"))
    assert set(ast.literal_eval(static)) >= families.WITH_STATIC_SHAPES
    asserts = (node for node in ast.walk(tree) if isinstance(node, ast.Assert) and node.msg)
    (reuse,) = (node.test.comparators[0] for node in asserts if "reuse_cache only supported" in ast.unparse(node.msg))
    assert set(ast.literal_eval(reuse)) >= families.WITH_CACHE_REUSE
    assert "gemma3_text" not in ast.literal_eval(reuse)
