"""A model on its device, generating through transformers' own loop."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from compile_backends.harness import resident_peak_bytes
from compile_backends.pytorch.runtime.loaders import load
from compile_backends.pytorch.runtime.settings import TorchSettings
from compile_backends.runtime.frameworks.lockstep import left_padded
from compile_backends.runtime.frameworks.older_config import readable_checkpoint
from compile_backends.runtime.frameworks.pretrained import decode_greedily

_COMPILED_REHEARSALS = 2  # the first run compiles, and the second records the device's graph


class TorchModel:
    def __init__(self, folder: Path, settings: TorchSettings) -> None:
        if settings.num_cores:
            torch.set_num_threads(settings.num_cores)
        self.settings, self.context = settings, settings.max_context
        with readable_checkpoint(folder) as weights:
            self._model = load(weights, settings)
        decode_greedily(self._model)
        self.vocabulary = int(self._model.get_input_embeddings().num_embeddings)
        # A card builds or chooses kernels for each new shape.
        self.rehearsals = _COMPILED_REHEARSALS if settings.torch_compile else int(settings.device != "cpu")
        self._options = self._generation_options()

    def _generation_options(self) -> dict[str, Any]:
        """Options for `generate`. They are passed as keywords, so that a release that lacks one raises an error."""
        settings, options = self.settings, dict[str, Any]()
        if settings.prefill_logits == "all" and "logits_to_keep" in inspect.signature(self._model.forward).parameters:
            options["logits_to_keep"] = 0
        if settings.prefill_chunk:
            options["prefill_chunk_size"] = settings.prefill_chunk
        if settings.static_cache:  # on a card, a static cache would otherwise turn compiling on
            options |= {"cache_implementation": "static", "disable_compile": not settings.torch_compile}
            if hasattr(self._model.generation_config, "max_cache_len"):
                options["max_cache_len"] = settings.max_context
        if settings.torch_compile:
            from transformers import CompileConfig

            options["compile_config"] = CompileConfig()
            options["compile_config"]._compile_all_devices = True  # otherwise a CPU is silently not compiled for
        return options

    def decode(self, prompts: Sequence[Sequence[int]], count: int, streamer: Any, **more: Any) -> None:
        if self.settings.torch_compile:  # a compiled model has one batch size
            prompts = [*prompts, *[prompts[0]] * (self.settings.batch_size - len(prompts))]
        tokens, mask = (torch.tensor(rows, device=self.settings.device) for rows in left_padded(prompts))
        with torch.no_grad():
            self._model.generate(
                tokens, attention_mask=mask, max_new_tokens=count, streamer=streamer, **self._options | more
            )

    def logits(self, tokens: Sequence[int]) -> Any:
        """Computes logits through the KV cache, so that the error of a quantized cache is measured too."""
        with torch.no_grad():
            return self._model(torch.tensor([tokens], device=self.settings.device), use_cache=True).logits[0]

    def peak_bytes(self) -> int | None:
        """The peak memory of the whole process on a CPU, or what PyTorch's allocator reserved on a card."""
        device = self.settings.device
        return resident_peak_bytes() if device == "cpu" else int(getattr(torch, device).max_memory_reserved())
