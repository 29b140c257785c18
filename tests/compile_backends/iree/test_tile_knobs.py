import itertools
import re
from pathlib import Path

import pytest

from compile_backends.iree.targets import SPEC_FLAG
from compile_backends.iree.tuning.analysis import analyze, products
from search_spaces.errors import InputError
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, config_for
from tests.support.iree_dumps import dispatches_of

LLAMA_8B = Path(__file__).parents[3] / "examples" / "llama-3.1-8b.json"
SQUARE = {"hidden_size": 512, "intermediate_size": 512, "vocab_size": 512, "num_hidden_layers": 1}
# A GPU pads these heads to 128 features.
HEADS = {"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 96, "tokenizer": False}


def tile_of(dispatch):
    """The threads of a workgroup, and the sizes of its tile without those of 0 and 1."""
    threads = int(re.search(r"workgroup_size = \[(\d+)", dispatch.source)[1])
    sizes = re.search(r"workgroup = \[(.*?)\]", dispatch.source)[1].split(", ")
    return threads, *(int(size) for size in sizes if int(size) > 1)


@pytest.mark.parametrize(
    ("device", "knobs", "expected"),
    [
        (
            "mi300x",
            {"prefill_tile": "32x128x64", "prefill_subgroups": 8, "matvec_tile": "2x512", "layers": "unrolled"},
            {"prefill": (512, 32, 128), "decode": (64, 2), "attention": [(256, 4, 32, 128), (64, 16, 128)]},
        ),
        (
            "h100",
            {
                "prefill_tile": "32x128x32",
                "decode_tile": "16x128",
                "batch_size": 40,
                "dtype": "fp8",
                "layers": "shared",
            },
            {"prefill": (128, 32, 128), "decode": (64, 48, 16), "attention": [(128, 4, 32, 128), (32, 16, 128)]},
        ),
    ],
)
def test_each_tile_reaches_its_dispatches(tmp_path, device, knobs, expected):
    backend = backend_for(write_checkpoint(tmp_path / "model", **SQUARE, **HEADS), device=device)
    config = config_for(backend, attention_tile=128, projections="fused", **knobs)
    dispatches = dispatches_of(backend, config, tmp_path)
    attention = [d for d in dispatches if "attention" in d.operation]
    assert sorted(map(tile_of, attention), reverse=True) == expected["attention"]
    projections = [d for d in dispatches if d.is_product and d not in attention]
    found = {("decode" if d.name.startswith("decode") else "prefill", tile_of(d)) for d in projections}
    assert found == {(phase, expected[phase]) for phase in ("prefill", "decode")}

    work = list(products(backend.plan(config).weights, backend.subject.workload.requests))
    shares = analyze(work, dispatches).matrix_share_by_phase
    assert shares["prefill"] == 1
    assert shares["decode"] == 1 if "decode_tile" in knobs else 0 < shares["decode"] < 0.2  # only attention


@pytest.mark.parametrize(
    ("device", "knobs", "reason"),
    [
        ("mi300x", {"prefill_tile": "128x128x128"}, "needs 66 KiB of shared memory, and there is 64 KiB"),
        ("mi300x", {"prefill_tile": "256x128x32"}, "more rows than the 128"),
        ("mi300x", {"prefill_tile": "128x8x32"}, "smaller than the matrix instruction"),
        ("h100", {"prefill_tile": "128x128x16", "dtype": "fp8"}, "smaller than the matrix instruction"),
        ("h100", {"prefill_tile": "128x256x32"}, "256 sums, and it has 255 registers"),
        ("h100", {"prefill_tile": "64x64x32", "dtype": "fp32"}, "matrix instruction for f32"),
        ("h100", {"decode_tile": "8192x16", "batch_size": 2}, "divides none of a layer's matrices (4096x4096, "),
        ("mi300x", {"matvec_tile": "4x256"}, "needs a depth from 512 to 8192"),
        ("h100", {"attention_tile": 64, "block_seq_stride": 24}, "multiple of 16"),
        ("h100", {"attention_tile": 64, "flags": {SPEC_FLAG: "mine.mlir"}}, "only one tuning spec"),
        ("h100", {"tuning_spec": "a.mlir", "flags": {SPEC_FLAG: "b.mlir"}}, "takes only one"),
    ],
)
def test_an_illegal_tile_is_screened_with_its_reason(device, knobs, reason):
    backend = backend_for(LLAMA_8B, device=device)
    (found,) = backend.why_illegal(config_for(backend, **knobs))
    assert reason in found


@pytest.mark.parametrize("device", ["mi300x", "h100"])
def test_each_recommended_tile_is_legal_and_its_own_build(device):
    backend = backend_for(LLAMA_8B, device=device)
    space, toolchain = backend.recommended_space(), backend.probe()
    for knob, batch_size in [("prefill_tile", 1), ("matvec_tile", 1), ("decode_tile", 256), ("attention_tile", 1)]:
        configs = [config_for(backend, batch_size=batch_size, prefill_subgroups=8, **{knob: v}) for v in space[knob]]
        assert not any(map(backend.why_illegal, configs))
        keys = [backend.build_steps(config, toolchain)[0].key for config in configs]
        assert all(one != other for one, other in itertools.combinations(keys, 2))


@pytest.mark.parametrize(("heads", "threads"), [(24, 64), (48, 128)])
def test_attention_takes_a_power_of_two_of_the_heads_that_share_their_keys(tmp_path, heads, threads):
    shape = SQUARE | HEADS | {"hidden_size": 192, "num_attention_heads": heads, "num_key_value_heads": 8}
    backend = backend_for(write_checkpoint(tmp_path, **shape), device="h100")
    spec = backend.build_steps(config_for(backend, attention_tile=128), backend.probe())[0].key["spec"]
    assert re.search(r"workgroup_size = \[(\d+)", spec)[1] == str(threads)


def test_tiles_that_cannot_apply_stay_with_the_compiler():
    backend = backend_for(LLAMA_8B, device="mi300x")
    tiles = {"prefill_tile": "64 × 64 × 32", "decode_tile": "16X256", "matvec_tile": "4x1024"}

    def chosen(**knobs):
        return [config_for(backend, **tiles, **knobs)[name] for name in tiles]

    assert chosen() == ["64x64x32", "auto", "4x1024"]
    assert chosen(dtype="nf4") == chosen(batch_size=2) == ["64x64x32", "16x256", "auto"]
    assert chosen(tuning_spec="mine.mlir") == ["auto"] * 3


@pytest.mark.parametrize("value", ["128x128", "128x96x32", "0x16x16", "big", 128, None, "1" * 5000 + "x1x1"])
def test_a_tile_that_is_no_tile_is_refused(value):
    with pytest.raises(InputError, match="rows x outputs x depth in powers of two"):
        config_for(backend_for(LLAMA_8B, device="mi300x"), prefill_tile=value)
