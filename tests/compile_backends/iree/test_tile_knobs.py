import codecs
import itertools
import json
import re
from pathlib import Path

import pytest

from compile_backends.iree.runtime.settings import WEIGHTS_FILE
from compile_backends.iree.targets import SPEC_FLAG
from compile_backends.iree.tuning.analysis import analyze, products
from search_spaces.errors import InputError
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, config_for
from tests.support.iree_dumps import dispatches_of
from tests.support.one_trial import LocalStudy

LLAMA_8B = Path(__file__).parents[3] / "examples" / "llama-3.1-8b.json"
SQUARE = {"hidden_size": 512, "intermediate_size": 512, "vocab_size": 512, "num_hidden_layers": 1}
# A GPU pads these heads to 128 features.
HEADS = {"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 96, "tokenizer": False}

# Gives each product with this many rows a tile of 16 by 32, on one subgroup.
SPEC = """
module attributes {{transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint}} {{
  transform.named_sequence @match(%op: !transform.any_op {{transform.readonly}}) -> !transform.any_op {{
    %b, %m, %n, %k = transform.iree.match.contraction %op, lhs_type = f16, rhs_type = f16, output_type = f32
      : !transform.any_op -> !transform.param<i64>
    transform.iree.match.dims_equal %m, [{rows}] : !transform.param<i64>
    transform.yield %op : !transform.any_op
  }}
  transform.named_sequence @apply(%op: !transform.any_op {{transform.readonly}}) {{
    %info = transform.param.constant #iree_codegen.compilation_info<
      lowering_config = #iree_gpu.lowering_config<{{mma_kind = #iree_gpu.mma_layout<NV_MMA_SYNC_F32_16x8x16_F16>,
        promote_operands = [0, 1], workgroup = [16, 32, 0], subgroup = [1, 4, 0], reduction = [0, 0, 2]}}>,
      translation_info = #iree_codegen.translation_info<pipeline = #iree_gpu.pipeline<TileAndFuse>
        workgroup_size = [32, 1, 1] subgroup_size = 32>> -> !transform.any_param
    transform.annotate %op "compilation_info" = %info : !transform.any_op, !transform.any_param
    transform.yield
  }}
  transform.named_sequence @__kernel_config(%root: !transform.any_op {{transform.consumed}}) -> !transform.any_op
      attributes {{iree_codegen.tuning_spec_entrypoint}} {{
    %done = transform.foreach_match in %root @match -> @apply : (!transform.any_op) -> !transform.any_op
    transform.yield %done : !transform.any_op
  }}
}}
"""
SHAPE = {"num_hidden_layers": 1, "hidden_size": 128, "intermediate_size": 128, "vocab_size": 384, "head_dim": 64}
SPEC_HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}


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


def study_with(folder, spec, device="h100", **content):
    if spec is not None:
        (folder / "my spec@1.mlir").write_bytes(spec)
    write_checkpoint(folder / "model", **SHAPE, **SPEC_HEADS)
    content = content or {"space": {"tuning_spec": [None, "my spec@1.mlir"]}}
    return LocalStudy(folder, compile_only=True, model="model", backend="iree", device=device, **content)


def test_a_spec_reaches_nvidias_dispatches_and_the_export_as_it_was_compiled(tmp_path):
    spec = SPEC.format(rows=16).replace("\n", "\r\n").encode()
    baseline = {"batch_size": 16, "flags": {SPEC_FLAG: "my spec@1.mlir"}}
    study = study_with(tmp_path, codecs.BOM_UTF8 + spec, baseline=baseline)
    trial, backend = study.trial(), study.problem.backend
    assert [note for note in trial.build.code_analysis.notes if "ptxas" not in note] == []
    module = study.home.cache / trial.build.artifacts["module"]
    assert any("subgroup = [1, 4, 0]" in file.read_text() for file in module.glob("dumps/*decode*.mlir"))
    assert backend.user_files() == ["my spec@1.mlir"]

    (tmp_path / "my spec@1.mlir").unlink()
    assert backend.changed_files(study.problem.toolchain) == []
    (tmp_path / WEIGHTS_FILE).touch()
    (output := tmp_path / "out").mkdir()
    backend.write_deployment(trial.config, {"module": module, "weights": tmp_path}, output)
    assert (output / "tuning_spec.mlir").read_bytes() == spec


def test_a_spec_that_matches_nothing_is_pointed_out(tmp_path):
    trial = study_with(tmp_path, SPEC.format(rows=7).encode()).trial({"tuning_spec": "my spec@1.mlir"})
    assert "my spec@1.mlir changes no dispatch" in json.dumps(trial.build.code_analysis.notes)


def test_an_edited_spec_is_another_build_and_is_neither_compiled_nor_exported_as_the_old_one(tmp_path):
    before, after = (study_with(tmp_path, SPEC.format(rows=rows).encode()) for rows in (16, 32))

    def key(study, spec):
        config = study.problem.record.baseline | {"tuning_spec": spec}
        return study.problem.backend.build_steps(config, study.problem.toolchain)[0].key

    assert key(before, None) == key(after, None)
    assert key(before, "my spec@1.mlir") != key(after, "my spec@1.mlir")
    trial = before.trial({"tuning_spec": "my spec@1.mlir"})
    assert "my spec@1.mlir has changed since the study started" in trial.reason
    assert before.problem.backend.changed_files(before.problem.toolchain) == ["my spec@1.mlir"]


@pytest.mark.parametrize("device", ["mi300x", "h100"])
@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        (None, r"cannot read the tuning spec .*my spec@1.mlir: No such file"),
        (b"module {\n  oops", r"my spec@1.mlir:2:3: error: custom op 'oops'"),
        (b"module attributes {transform.with_named_sequence} {}", "named sequence with name: __kernel_config"),
    ],
)
def test_a_spec_that_cannot_be_used_stops_the_study_at_its_line(tmp_path, device, spec, problem):
    with pytest.raises(InputError, match=rf"study.yaml.*space.tuning_spec.*{problem}"):
        study_with(tmp_path, spec, device)
