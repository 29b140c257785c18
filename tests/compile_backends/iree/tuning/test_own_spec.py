import codecs
import json

import pytest

from compile_backends.iree.runtime.settings import WEIGHTS_FILE
from compile_backends.iree.targets import SPEC_FLAG
from search_spaces.errors import InputError
from tests.support.checkpoints import write_checkpoint
from tests.support.one_trial import LocalStudy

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
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}


def study_with(folder, spec, device="h100", **content):
    if spec is not None:
        (folder / "my spec@1.mlir").write_bytes(spec)
    write_checkpoint(folder / "model", **SHAPE, **HEADS)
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
