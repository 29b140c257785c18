"""The settings that tell the runtime which model to load and how to run it."""

from __future__ import annotations

from dataclasses import dataclass

MODEL_FOLDER, SCALES_FOLDER = "model", "scales"  # folder names inside an export
LAZY_EXECUTIONS = ("hpu_graphs", "lazy")  # the values of `execution` that run in lazy mode


@dataclass(frozen=True)
class GaudiSettings:
    dtype: str
    kv_dtype: str
    batch_size: int
    tp_degree: int
    execution: str  # a value of the knob, or "eager" for calibration and scoring on stock PyTorch
    limit_hpu_graphs: bool
    bucket_size: int
    reuse_cache: bool
    bucket_internal: bool
    prefill_logits: str
    attention: str
    max_context: int
    # Shorter prompts and outputs are padded to these lengths, because each new shape is a graph that keeps its memory.
    least_input_tokens: int
    least_output_tokens: int
    equal_prompts: bool  # whether all prompts of a batch have the same length
