"""The engine of an export's server: continuous batching, with chunked prefill and reuse of shared prefixes."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from compile_backends import harness
from compile_backends.iree.runtime.devices import check_hardware
from compile_backends.iree.runtime.engine import PagedGenerator
from compile_backends.iree.runtime.greedy import GreedyDecoder
from compile_backends.iree.runtime.guessers import DraftGuesser, NgramGuesser
from compile_backends.iree.runtime.model import OnDevice
from compile_backends.iree.runtime.scheduler import PagePool, Step, StepScheduler, Stream
from compile_backends.iree.runtime.settings import (
    DRAFT_FOLDER,
    MODULE_FILE,
    WEIGHTS_FILE,
    IreeSettings,
    SchedulerSettings,
)
from compile_backends.iree.runtime.speculation import Speculator
from compile_backends.runtime.serving.engine import CacheUse, Capacity, Jobs

# A mixed call has a page table for each token. Beyond this size the tables are large, and mixing saves little.
_MOST_MIXED_TOKENS = 512
_DECODE = 0  # stands for the length of a call that decodes
_ANY_LENGTH = -1  # one call of a GPU module takes chunks of different lengths


def load(folder: Path, config: Mapping[str, Any], capacity: Capacity) -> "ContinuousBatcher":
    settings = IreeSettings(**config["runtime"] | asdict(capacity))
    check_hardware(config["compiled_for"], settings.driver, settings.devices)
    engine = PagedGenerator(folder / MODULE_FILE, folder / WEIGHTS_FILE, settings)
    draft = None
    if "draft" in config:
        files = folder / DRAFT_FOLDER / MODULE_FILE, folder / DRAFT_FOLDER / WEIGHTS_FILE
        draft = PagedGenerator(*files, IreeSettings(**config["draft"] | asdict(capacity)))
    return ContinuousBatcher(engine, SchedulerSettings(**config["scheduler"]), draft)


class ContinuousBatcher:
    """Runs the scheduler's steps on the compiled model."""

    def __init__(
        self, engine: PagedGenerator, settings: SchedulerSettings, draft: PagedGenerator | None = None
    ) -> None:
        self.generator, self._settings, page_size = engine, engine.settings, engine.settings.page_size
        self._pool = PagePool(engine.free_pages, page_size, prefix_caching=settings.prefix_caching)
        self._scheduler = StepScheduler(self._pool, engine.settings, settings)
        self._greedy = GreedyDecoder(engine, self._pool.grow)
        guesser = DraftGuesser(draft) if draft else NgramGuesser()
        most = settings.speculative_tokens
        self._speculator = Speculator(engine, self._pool, guesser, most) if most else None
        self.longest_sequence = self._pool.size * page_size

    def bench(self, request: harness.Request) -> harness.Report:
        return harness.measure(
            request, self.generator.generate, self._settings.vocabulary, self.generator.model.peak_bytes
        )

    def cache_use(self) -> CacheUse:
        return CacheUse(1 - self._pool.available / self._pool.size, self._scheduler.preemptions)

    def run(self, jobs: Jobs) -> None:
        last_counts: list[int] = []
        while step := self._scheduler.next_step(jobs):
            if (counts := list(step.values())) != last_counts:
                # The caching allocator keeps each buffer for the next one of the same size, and sizes keep changing.
                self.generator.model.release_cached_buffers()
                last_counts = counts
            if self._speculator and self._speculator.run(step):
                continue
            if self._settings.takes_any_shape and len(step) < sum(counts) <= _MOST_MIXED_TOKENS:
                self._run_mixed(step)
            else:
                self._run_by_shape(step)

    def _run_mixed(self, step: Step) -> None:
        """Computes prompts and decoded tokens in one call, which reads the weights once and pads nothing."""
        hidden = self.generator.prefill_flat(list(step), list(step.values()))
        self._finish_prefill(hidden, dict(zip(step, itertools.accumulate(step.values()), strict=True)))

    def _run_by_shape(self, step: Step) -> None:
        """Makes one call for each run of sequences that can share one."""
        shapes, engine = {stream: self._shape(stream, count) for stream, count in step.items()}, self.generator
        for (length, _), members in itertools.groupby(step, shapes.__getitem__):
            group = list(members)
            if length == _DECODE:
                self._decode(group, is_whole_step=len(group) == len(step))
            else:
                counts = [step[stream] for stream in group]
                starts = itertools.accumulate(map(engine.padded, counts), initial=0)
                ends = {stream: start + step[stream] for stream, start in zip(group, starts, strict=False)}
                self._finish_prefill(engine.prefill_padded(group, counts), ends)

    def _shape(self, stream: Stream, count: int) -> tuple[int, Stream | None]:
        """Sequences with equal results can share a call."""
        settings, padded = self._settings, self.generator.padded(count)
        # Generated attention would pad every other row of the call to this long context.
        alone = stream if not settings.takes_any_shape and len(stream.tokens) > settings.max_context else None
        if self.generator.model.takes_table:
            return _DECODE if stream.pending == 1 else _ANY_LENGTH, alone
        return _DECODE if stream.pending == 1 and not alone else padded, alone

    def _decode(self, batch: Sequence[Stream], *, is_whole_step: bool) -> None:
        if not self.generator.runs_ahead or any(stream.job.sampler for stream in batch):
            self._emit(batch, self.generator.decode(batch))
            return
        tokens = self._greedy.step({s: len(s.job.prompt) + s.job.max_tokens for s in batch}, again=is_whole_step)
        for stream, token in zip(batch, tokens, strict=True):
            stream.job.add(token)

    def _finish_prefill(self, hidden: OnDevice, ends: Mapping[Stream, int]) -> None:
        """`ends` gives the row of `hidden` that follows each sequence's last token."""
        ready = [stream for stream in ends if not stream.pending]
        if (logits := self.generator.logits_at(hidden, [ends[stream] - 1 for stream in ready])) is not None:
            self._emit(ready, logits)

    def _emit(self, batch: Sequence[Stream], logits: OnDevice) -> None:
        """Picks each sequence's next token, and hands it to its client."""
        if any(stream.job.sampler for stream in batch):
            for stream, row in zip(batch, self.generator.model.to_host(logits, len(batch)), strict=True):
                stream.emit(row)
        else:
            for stream, token in zip(batch, self.generator.extend(batch, logits), strict=True):
                stream.job.add(token)
