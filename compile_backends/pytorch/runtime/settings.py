"""The settings that tell the runtime which model to load and how to run it."""

from __future__ import annotations

from dataclasses import dataclass

MODEL_FOLDER = "model"  # the folder's name inside an export


@dataclass(frozen=True)
class WeightFormat:
    loader: str
    dtype: str
    compute_dtype: str  # the type of the activations, and of the tensors that stay unquantized

    @property
    def survives_saving(self) -> bool:
        """False for NF4 in ipex-llm, which saves the packed bytes as bf16 and damages them by casting on load."""
        return (self.loader, self.dtype) != ("ipex-llm", "nf4")


@dataclass(frozen=True)
class TorchSettings(WeightFormat):
    device: str  # PyTorch's name for the device
    batch_size: int
    max_context: int
    attention: str
    prefill_logits: str
    prefill_chunk: int
    static_cache: bool
    torch_compile: bool
    num_cores: int | None

    @property
    def longest_sequence(self) -> int:
        """The tokens that one request to the server can have."""
        # A static cache has the tuned shape, and ipex-llm's transformers cannot split a long prompt into chunks.
        is_fixed = self.static_cache or self.torch_compile or self.loader == "ipex-llm"
        return self.max_context if is_fixed else self.batch_size * self.max_context
