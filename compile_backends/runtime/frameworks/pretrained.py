"""Loads a checkpoint through whichever release of transformers the interpreter has."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_RENAMED_DTYPE_IN = (4, 56)
_TENSORS_NAMED = 3


def torch_dtype(name: str) -> Any:
    import torch

    return getattr(torch, _DTYPES[name])


def load_pretrained(folder: Path, dtype: Any, **options: Any) -> Any:
    """Refuses a checkpoint that lacks tensors, which transformers would fill with random numbers."""
    import transformers

    is_renamed = tuple(map(int, transformers.__version__.split(".")[:2])) >= _RENAMED_DTYPE_IN
    options["dtype" if is_renamed else "torch_dtype"] = dtype
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        str(folder), output_loading_info=True, trust_remote_code=False, **options
    )
    if missing := sorted(found["missing_keys"]):
        sys.exit(f"the checkpoint lacks {len(missing)} tensors, such as {', '.join(missing[:_TENSORS_NAMED])}")
    return model.eval()


def decode_greedily(model: Any) -> None:
    """Turns off the sampling, penalties and early stopping that the checkpoint's generation_config.json asks for."""
    model.generation_config = type(model.generation_config)(pad_token_id=0)
