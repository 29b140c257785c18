"""Converts, saves and loads weights, through transformers with bitsandbytes, or through ipex-llm."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from compile_backends.pytorch.runtime.settings import TorchSettings, WeightFormat
from compile_backends.runtime.frameworks.pretrained import load_pretrained, torch_dtype

_LOW_BIT = {"int4": "sym_int4", "int8": "sym_int8"}  # ipex-llm's names, where they differ from tuner's
_ATTENTION = {"plain": "eager", "fused": "sdpa"}


def convert(checkpoint: Path, output: Path, weights: WeightFormat) -> None:
    """Quantizes the checkpoint on the host and saves it. No device is needed."""
    is_stock = weights.loader == "bitsandbytes"
    model = _with_bitsandbytes(checkpoint, weights) if is_stock else _with_ipex_llm(checkpoint, weights)
    model.config._name_or_path = ""  # older releases would save this host's path
    model.generation_config = type(model.generation_config)()  # tuner uses none, and a flawed one cannot be saved
    (model.save_pretrained if is_stock else model.save_low_bit)(str(output))


def load(folder: Path, settings: TorchSettings) -> Any:
    """Loads the weights that `convert` saved, or the checkpoint if nothing was converted."""
    dtype = torch_dtype(settings.compute_dtype)
    if settings.loader == "bitsandbytes":
        placement = {} if settings.device == "cpu" else {"device_map": {"": settings.device}}
        return load_pretrained(folder, dtype, attn_implementation=_ATTENTION[settings.attention], **placement)
    if not settings.survives_saving:
        return _with_ipex_llm(folder, settings).to(settings.device)
    from ipex_llm.transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.load_low_bit(str(folder), torch_dtype=dtype).to(settings.device)


def _with_bitsandbytes(checkpoint: Path, weights: WeightFormat) -> Any:
    dtype = torch_dtype(weights.compute_dtype)
    if weights.dtype == weights.compute_dtype:
        return load_pretrained(checkpoint, dtype)
    from transformers import BitsAndBytesConfig

    if weights.dtype == "int8":
        scheme = BitsAndBytesConfig(load_in_8bit=True)
    else:
        scheme = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
    return load_pretrained(checkpoint, dtype, quantization_config=scheme, device_map={"": "cpu"})


def _with_ipex_llm(checkpoint: Path, weights: WeightFormat) -> Any:
    """Loads through ipex-llm. The float type is set while loading, because a later cast would damage packed weights."""
    from ipex_llm.transformers import AutoModelForCausalLM

    low_bit, dtype = _LOW_BIT.get(weights.dtype, weights.dtype), torch_dtype(weights.compute_dtype)
    return AutoModelForCausalLM.from_pretrained(
        str(checkpoint), load_in_low_bit=low_bit, trust_remote_code=False, torch_dtype=dtype
    ).eval()
