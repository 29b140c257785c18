"""The engine of an export: static batches, as in a trial. A request that comes later waits for the next batch."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from compile_backends import harness
from compile_backends.pytorch.runtime.model import TorchModel
from compile_backends.pytorch.runtime.settings import MODEL_FOLDER, TorchSettings
from compile_backends.runtime.cards import gpus
from compile_backends.runtime.frameworks import lockstep
from compile_backends.runtime.serving.engine import CacheUse, Capacity, Job, Jobs

_PATIENCE_SECONDS = 0.05  # how long a request waits for its batch to fill


def load(folder: Path, config: Mapping[str, Any], capacity: Capacity) -> StaticBatcher:
    settings = TorchSettings(**config["runtime"] | asdict(capacity))
    if settings.device != "cpu" and not gpus.attached(settings.device):
        sys.exit(f"this export is for {config['device']}, and PyTorch finds no {settings.device} device here")
    return StaticBatcher(TorchModel(folder / MODEL_FOLDER, settings), config["longest_tuned_prompt"])


class StaticBatcher:
    def __init__(self, model: TorchModel, longest_tuned_prompt: int) -> None:
        self._model, self._tuned_prompt, settings = model, longest_tuned_prompt, model.settings
        self._cache_tokens = settings.batch_size * settings.max_context
        self.longest_sequence = settings.longest_sequence

    def cache_use(self) -> CacheUse | None:
        return None

    def bench(self, request: harness.Request) -> harness.Report:
        return lockstep.measure(self._model, request)

    def run(self, jobs: Jobs) -> None:
        while batch := jobs.take(self._model.settings.batch_size, patience_seconds=_PATIENCE_SECONDS, fit=self._fit):
            prompts, delivery = [list(job.prompt) for job in batch], _Delivery(batch)
            options = self._chunking(batch)
            if any(job.sampler for job in batch):
                options["logits_processor"] = [delivery.sample]
            with contextlib.suppress(_AllFinishedError):
                self._model.decode(prompts, max(job.max_tokens for job in batch), delivery, **options)

    def _fit(self, batch: Sequence[Job]) -> bool:
        """A smaller batch may be longer, as long as its KV cache is no larger than the trial's."""
        context = min(self.longest_sequence, self._cache_tokens // len(batch))
        return lockstep.fit_together([(len(job.prompt), job.max_tokens) for job in batch], context)

    def _chunking(self, batch: Sequence[Job]) -> dict[str, Any]:
        """Splits prompts beyond the tuned context, so that no call has more attention scores than the trial's."""
        settings, tuned, prompt = self._model.settings, self._tuned_prompt, max(len(job.prompt) for job in batch)
        if prompt <= settings.max_context:
            return {}
        pairs = settings.batch_size * min(settings.prefill_chunk or tuned, tuned) * tuned
        return {"prefill_chunk_size": max(1, pairs // (len(batch) * prompt))}


class _AllFinishedError(Exception):
    pass


class _Delivery:
    """A transformers streamer that hands each token to its job. Rows beyond the jobs are padding."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs, self._is_prompt = jobs, True

    def sample(self, _: Any, scores: Any) -> Any:
        """Rewrites the scores so that transformers' greedy loop picks the sampled token."""
        for number, job in enumerate(self._jobs):
            if job.sampler and not job.finished:
                token = job.sampler(scores[number].float().cpu().numpy())
                scores[number] = 0
                scores[number, token] = 1
        return scores

    def put(self, tokens: Any) -> None:
        if self._is_prompt:
            self._is_prompt = False
            return
        for number, token in enumerate(tokens.reshape(-1).tolist()[: len(self._jobs)]):
            self._jobs[number].add(token)
        if all(job.finished for job in self._jobs):
            raise _AllFinishedError

    def end(self) -> None:
        pass
