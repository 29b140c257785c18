"""One rank's model, generating through optimum-habana's own loop."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from habana_frameworks.torch import hpu
from optimum.habana.checkpoint_utils import model_is_optimized
from optimum.habana.transformers.generation import GaudiGenerationConfig

from compile_backends.gaudi.runtime.loading import load
from compile_backends.gaudi.runtime.settings import LAZY_EXECUTIONS, GaudiSettings
from compile_backends.runtime.frameworks.job import Job
from compile_backends.runtime.frameworks.lockstep import left_padded
from compile_backends.runtime.frameworks.older_config import readable_checkpoint
from compile_backends.runtime.frameworks.pretrained import decode_greedily


class GaudiModel:
    def __init__(self, job: Job) -> None:
        self._settings = settings = GaudiSettings(**job["settings"])
        self._quantizer = None
        if settings.dtype == "fp8":
            from compile_backends.gaudi.runtime.loading import Quantizer

            self._quantizer = Quantizer(Path(job["scales"]), settings.kv_dtype, recording=job.get("recording", False))
        with readable_checkpoint(Path(job["checkpoint"])) as checkpoint:
            self._model = load(checkpoint, settings, self._quantizer)
        self._caches = _reused_caches(self._model) if settings.reuse_cache else []
        decode_greedily(self._model)
        self.vocabulary = int(self._model.get_input_embeddings().num_embeddings)
        self._flash = {"use_flash_attention": True, "flash_attention_recompute": True} if self._is_fused else {}

    @property
    def _is_fused(self) -> bool:
        return self._settings.attention == "fused"

    def _generation_config(self, count: int) -> Any:
        settings = self._settings
        return GaudiGenerationConfig(
            max_new_tokens=count,
            pad_token_id=0,
            use_cache=True,
            ignore_eos=True,
            static_shapes=model_is_optimized(self._model.config),
            bucket_size=settings.bucket_size or -1,
            bucket_internal=settings.bucket_internal,
            reuse_cache=settings.reuse_cache,
            limit_hpu_graphs=settings.limit_hpu_graphs,
            trim_logits=settings.prefill_logits == "last",
            flash_attention_causal_mask=self._is_fused and settings.equal_prompts,  # the causal mask ignores padding
            **self._flash,
        )

    def decode(self, prompts: Sequence[Sequence[int]], count: int, streamer: Any = None) -> None:
        settings = self._settings
        full = [*prompts, *[prompts[0]] * (settings.batch_size - len(prompts))]
        tokens, mask = (torch.tensor(rows, device="hpu") for rows in left_padded(full, settings.least_input_tokens))
        # A reused cache asserts that its prompt length stays the same while its total length does. Allocating it anew
        # would leave the captured graphs with the old buffer, so it is told the new length.
        for cache in self._caches:
            cache.inp_seq_len = tokens.shape[1]
        self._model.generate(
            tokens,
            attention_mask=mask,
            generation_config=self._generation_config(max(count, settings.least_output_tokens)),
            use_model_defaults=False,
            lazy_mode=settings.execution in LAZY_EXECUTIONS,
            hpu_graphs=settings.execution == "hpu_graphs",
            streamer=streamer,
        )
        hpu.synchronize()

    def logits(self, tokens: Sequence[int]) -> Any:
        """Computes logits through the KV cache, so that the error of a quantized cache is measured too.

        A bf16 cache beside FP8 weights adds no error and is left out, since this call would create it in FP8.
        """
        use_cache = self._settings.kv_dtype == self._settings.dtype
        with torch.no_grad():
            return self._model(torch.tensor([tokens], device="hpu"), use_cache=use_cache, **self._flash).logits[0].cpu()

    def save_ranges(self) -> None:
        assert self._quantizer is not None
        self._quantizer.save_ranges(self._model)

    def peak_bytes(self) -> int:
        return int(hpu.max_memory_allocated())


def _reused_caches(model: Any) -> list[Any]:
    """The library's KVCache modules. Neural Compressor wraps each one, and keeps its method as `org_allocate`."""
    modules = (module for module in model.modules() if hasattr(module, "allocate"))
    return [getattr(module, "org_allocate", module.allocate).__self__ for module in modules]
