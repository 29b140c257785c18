"""Loads a checkpoint, or this rank's shard of it, onto one card, in the order of steps that optimum-habana needs."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from habana_frameworks.torch import core, hpu
from neural_compressor.torch import quantization  # type: ignore[import-not-found]
from optimum.habana import checkpoint_utils
from optimum.habana.transformers.modeling_utils import adapt_transformers_to_gaudi

from compile_backends.gaudi.runtime.settings import GaudiSettings
from compile_backends.runtime.frameworks.pretrained import load_pretrained, torch_dtype

_WITH_SCOPED_REDUCTION = ("llama", "falcon", "qwen2", "starcoder2", "gemma")
Quantize = Callable[[Any], Any]


def load(checkpoint: Path, settings: GaudiSettings, quantize: Quantize | None) -> Any:
    adapt_transformers_to_gaudi()
    if quantize:
        core.hpu_set_env()
    dtype, is_split = torch_dtype("fp32" if settings.dtype == "fp32" else "bf16"), settings.tp_degree > 1
    model = _share(checkpoint, dtype, settings) if is_split else _whole(checkpoint, dtype)
    if quantize:
        model = quantize(model)
    if not is_split:
        model = model.to("hpu")
        if settings.execution == "hpu_graphs":
            model = hpu.wrap_in_hpu_graph(model)
    if settings.execution == "torch_compile":
        torch._dynamo.config.allow_unspec_int_on_nn_module = True  # otherwise each layer is compiled separately
        body = torch.compile(model.base_model, backend="hpu_backend", options={"keep_input_mutations": True})
        setattr(model, model.base_model_prefix, body)
    if quantize:
        core.hpu_initialize(model, mark_only_scales_as_const=True)
    return model


def _whole(checkpoint: Path, dtype: Any) -> Any:
    return load_pretrained(checkpoint, dtype, attn_implementation="eager")


def _share(checkpoint: Path, dtype: Any, settings: GaudiSettings) -> Any:
    import deepspeed
    from transformers import AutoConfig, AutoModelForCausalLM

    deepspeed.init_distributed(dist_backend="hccl")
    config = AutoConfig.from_pretrained(
        str(checkpoint), torch_dtype=dtype, attn_implementation="eager", trust_remote_code=False
    )
    with tempfile.NamedTemporaryFile("w+", suffix=".json") as listing:
        if checkpoint_utils.model_on_meta(config):  # this way no rank holds the whole model in host RAM
            with deepspeed.OnDevice(dtype=dtype, device="meta"):
                whole = AutoModelForCausalLM.from_config(config, torch_dtype=dtype).eval()
            json.dump({"type": "ds_model", "checkpoints": _weight_files(checkpoint), "version": 1.0}, listing)
            listing.flush()
            source = {"checkpoint": listing.name}
        else:
            whole, source = _whole(checkpoint, dtype), {}
        model = deepspeed.init_inference(
            whole,
            dtype=dtype,
            tensor_parallel={"tp_size": settings.tp_degree},
            enable_cuda_graph=settings.execution == "hpu_graphs",
            injection_policy=checkpoint_utils.get_ds_injection_policy(config),
            **source,
        ).module
    if config.model_type in _WITH_SCOPED_REDUCTION:
        _scope_reductions(model)
    return model


def _weight_files(checkpoint: Path) -> list[str]:
    """The files that transformers would load.

    optimum-habana's own listing searches the whole tree: it takes in other checkpoints below the folder, and finds no
    safetensors at all if there is any `.bin` file.
    """
    if (single := checkpoint / "model.safetensors").exists():
        return [str(single)]
    shards = json.loads((checkpoint / "model.safetensors.index.json").read_bytes())["weight_map"].values()
    return [str(checkpoint / name) for name in sorted(set(shards))]


def _scope_reductions(model: Any) -> None:
    """Wraps DeepSpeed's all-reduce layers, for the families that reduce across cards themselves after the product."""
    from deepspeed.module_inject.layers import LinearAllreduce
    from optimum.habana.transformers.models.modeling_all_models import ScopedLinearAllReduce

    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is LinearAllreduce:
                setattr(parent, name, ScopedLinearAllReduce(child))


# FP8 through Intel Neural Compressor: one process records each tensor's range, and later ones scale by it.

_RANGES = "ranges"  # the prefix of the range files' names


class Quantizer:
    def __init__(self, scales: Path, kv_dtype: str, *, recording: bool) -> None:
        self._scratch, self._recording = tempfile.TemporaryDirectory(prefix="tuner-"), recording
        scratch = Path(self._scratch.name)
        if not recording:  # the library writes next to the ranges that it reads, so it gets a copy
            scales = shutil.copytree(scales, scratch / "scales")
        settings = {
            "method": "HOOKS",
            "mode": "MEASURE" if recording else "QUANTIZE",
            "observer": "maxabs",
            "scale_method": "maxabs_hw",
            "blocklist": {"types": [] if kv_dtype == "fp8" else ["KVCache"], "names": []},
            "dump_stats_path": str(scales / _RANGES),
        }
        self._file = scratch / "quantization.json"
        self._file.write_text(json.dumps(settings))
        os.environ["QUANT_CONFIG"] = str(self._file)  # some model families behave differently when this is set

    def __call__(self, model: Any) -> Any:
        config = quantization.FP8Config.from_json_file(str(self._file))
        return quantization.prepare(model, config) if self._recording else quantization.convert(model, config)

    @staticmethod
    def save_ranges(model: Any) -> None:
        quantization.finalize_calibration(model)
