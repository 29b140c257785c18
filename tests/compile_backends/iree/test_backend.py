import json
from dataclasses import replace

import pytest

from compile_backends.iree import compiled_for
from compile_backends.iree.model.architecture import unimplemented
from search_spaces.errors import InputError
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, build, config_for


def keys(backend, **knobs):
    return {step.name: step.key for step in backend.build_steps(config_for(backend, **knobs), backend.probe())}


@pytest.mark.parametrize(
    ("knobs", "rebuilt"),
    [
        ({"num_cores": 1, "allocator": "caching", "prefill_chunk": 8, "prefill_logits": "all"}, set()),
        ({"sampling": "device", "worker_spin_us": 50, "panel_width": 32, "env": {"UNSET": None}}, set()),
        ({"batch_size": 2}, {"module"}),
        ({"block_seq_stride": 48}, {"module"}),
        ({"attention": "plain"}, {"module"}),
        ({"kv_dtype": "int8"}, {"module"}),
        ({"flags": {"--iree-opt-level": "O3"}}, {"module"}),
        ({"env": {"ANYTHING": 1}}, {"module"}),
        ({"dtype": "fp32"}, {"module", "weights"}),
        ({"weight_layout": "panels"}, {"module", "weights"}),
        ({"tp_degree": 2}, {"module", "weights"}),
    ],
)
def test_only_what_a_knob_reaches_is_built_again(tiny_llama, knobs, rebuilt):
    backend = backend_for(tiny_llama)
    before, after = keys(backend), keys(backend, **knobs)
    assert {name for name in before if before[name] != after[name]} == rebuilt


def test_a_module_is_compiled_for_the_machine_that_runs_it(tiny_llama, tmp_path):
    backend = backend_for(tiny_llama)
    config, here = config_for(backend, weight_layout="panels", tile_rows=1, layers="shared"), backend.probe()

    def compiled_for_another(**details):
        other = replace(here, target=f"another {details}", target_details=here.target_details | details)
        assert backend.can_build_with(here, other)
        return backend.build_steps(config, other)[0]

    def recorded(step):
        step.command(tmp_path, {})
        return compiled_for.recorded(tmp_path)

    assert recorded(compiled_for_another()) == recorded(backend.build_steps(config, here)[0])
    arm = {"cpu": "neoverse-n1", "cpu-features": "+neon,+dotprod", "triple": "aarch64-unknown-unknown-eabi-elf"}
    folder = build(backend, [compiled_for_another(**arm)], tmp_path).folders["module"]
    assert compiled_for.recorded(folder)["architecture"] == "aarch64"
    assert b"embedded-elf-arm_64" in (folder / "model.vmfb").read_bytes()


def test_one_module_of_our_kernels_serves_every_batch(tiny_llama):
    backend = backend_for(tiny_llama)
    assert keys(backend, weight_layout="panels", batch_size=32) == keys(backend, weight_layout="panels")


def test_other_weights_share_the_module_but_not_the_archive(tiny_llama, tmp_path):
    first, second = keys(backend_for(tiny_llama)), keys(backend_for(write_checkpoint(tmp_path, seed=1)))
    assert first["module"] == second["module"]
    assert first["weights"] != second["weights"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("model_type", "gemma2"),
        ("hidden_act", "gelu"),
        ("partial_rotary_factor", 0.5),
        ("rope_interleaved", True),
        ("quantization_config", {"quant_method": "awq"}),
        ("architectures", ["LlamaForSequenceClassification"]),
        ("layer_types", ["linear_attention"]),
        ("rope_parameters", {"rope_type": "yarn"}),
    ],
)
def test_mathematics_that_we_lack_is_refused_by_name(tiny_llama, field, value):
    config = backend_for(tiny_llama).model.config
    assert unimplemented(config) == []
    (problem,) = unimplemented(config | {field: value})
    assert ("yarn" if field == "rope_parameters" else field) in problem


def test_weights_that_do_not_match_the_config_are_named(tmp_path):
    config = json.loads((write_checkpoint(tmp_path) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match=r"no tensor model\.layers\.2\."):
        backend_for(tmp_path).check_weights()
    (tmp_path / "model.safetensors").write_bytes(b"not the header of a safetensors file")
    with pytest.raises(InputError, match="cannot use the weights"):
        backend_for(tmp_path).check_weights()
