"""Measures a library that pads a batch to one length and decodes all its sequences together to the end."""

from __future__ import annotations

import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

from compile_backends import harness


class LockstepModel(Protocol):
    vocabulary: int
    context: int
    rehearsals: int  # how many untimed generations a new shape needs to reach full speed

    def decode(self, prompts: Sequence[Sequence[int]], count: int, streamer: Streamer) -> None:
        """Generates at least `count` tokens for each prompt, greedily, and does not stop at an end-of-text token."""

    def peak_bytes(self) -> int | None: ...


def fit_together(batch: harness.Batch, context: int) -> bool:
    """True if the longest prompt plus the longest output fits the context, even if they are of different requests."""
    return max(given for given, _ in batch) + max(wanted for _, wanted in batch) <= context


def groups(batch: harness.Batch, context: int) -> list[list[int]]:
    """Splits a batch into groups of sequence numbers that fit the context together. Usually there is one group."""
    found: list[list[int]] = []
    for number in range(len(batch)):
        roomy = (group for group in found if fit_together([batch[n] for n in (*group, number)], context))
        if group := next(roomy, None):
            group.append(number)
        else:
            found.append([number])
    return found


def serve_request(model: LockstepModel, path: Path) -> None:
    request = harness.Request.read(path)
    lending_this_thread(
        lambda: harness.serve_request(path, _rehearsed(model, request), model.vocabulary, model.peak_bytes)
    )


def measure(model: LockstepModel, request: harness.Request) -> harness.Report:
    return lending_this_thread(
        lambda: harness.measure(request, _rehearsed(model, request), model.vocabulary, model.peak_bytes)
    )


def _rehearsed(model: LockstepModel, request: harness.Request) -> harness.Generate:
    """Warms up each real shape. The harness warms up only on a short prompt, so they would compile while timed."""

    def decode(prompts: Sequence[Sequence[int]], lengths: Sequence[int]) -> Iterator[list[int]]:
        return arrivals(stream(lambda streamer: model.decode(prompts, max(lengths), streamer)), lengths)

    def generate(prompts: Sequence[Sequence[int]], lengths: Sequence[int]) -> Iterator[list[int]]:
        for group in groups([(len(prompt), lengths[n]) for n, prompt in enumerate(prompts)], model.context):
            for places in decode([prompts[n] for n in group], [lengths[n] for n in group]):
                yield [group[place] for place in places]

    for batch in {repr(batch): batch for batch in request.batches}.values():
        for _ in range(model.rehearsals):
            list(generate([[1] * given for given, _ in batch], [wanted for _, wanted in batch]))
    return generate


# Turns the callbacks of a library's `generate(streamer=...)` into the iterator that the harness times.

# Libraries always run on the same thread, because their thread pools and compiled graphs are thread-local.
_LIBRARY_THREAD = ThreadPoolExecutor(max_workers=1)
_caller = threading.local()
Result = TypeVar("Result")


class _AbandonedError(Exception):
    pass


class Streamer:
    """Implements transformers' streamer interface. The library is paused while the consumer handles a step."""

    def __init__(self, skip_prompt: bool) -> None:
        self._is_prompt = skip_prompt
        self.steps: queue.SimpleQueue[list[int] | None] = queue.SimpleQueue()
        self.wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def put(self, tokens: Any) -> None:
        """Takes one token for each sequence, as a tensor, an array or a list."""
        if self._is_prompt:
            self._is_prompt = False
            return
        self.steps.put(tokens if isinstance(tokens, list) else tokens.reshape(-1).tolist())
        if not self.wanted.get():
            raise _AbandonedError

    def end(self) -> None:
        pass


def stream(generate: Callable[[Streamer], object], *, skip_prompt: bool = True) -> Generator[list[int], None, None]:
    """Yields each step's tokens. `skip_prompt` drops the first `put`, in which transformers passes the prompt."""
    streamer = Streamer(skip_prompt)
    call = getattr(_caller, "submit", _LIBRARY_THREAD.submit)(generate, streamer)
    call.add_done_callback(lambda _: streamer.steps.put(None))
    try:
        while (step := streamer.steps.get()) is not None:
            yield step
            streamer.wanted.put(True)
    finally:
        streamer.wanted.put(False)
    call.result()


def lending_this_thread(work: Callable[[], Result]) -> Result:
    """Runs `work` on another thread, so that the library can keep running on the thread that loaded it.

    On a second thread the library would start a second OpenMP pool, and the two pools slow each other down.
    """
    calls: queue.SimpleQueue[tuple[Future[object], Callable[[], object]] | None] = queue.SimpleQueue()

    def submit(generate: Callable[[Streamer], object], streamer: Streamer) -> Future[object]:
        call: Future[object] = Future()
        calls.put((call, lambda: generate(streamer)))
        return call

    def begin() -> None:
        _caller.submit = submit
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        calls.put(None)

    outcome: Future[Result] = Future()
    threading.Thread(target=begin, daemon=True).start()
    for call, function in iter(calls.get, None):
        try:
            call.set_result(function())
        except Exception as error:
            call.set_exception(error)
    return outcome.result()


def arrivals(steps: Iterable[object], lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yields the sequences that got a token at each step. Tokens beyond a sequence's wanted length do not count."""
    for count, _ in zip(itertools.count(), steps):
        yield [number for number, length in enumerate(lengths) if count < length]


def left_padded(prompts: Sequence[Sequence[int]], length: int = 0) -> tuple[list[list[int]], list[list[int]]]:
    """Pads the prompts on the left to at least `length`, and returns them with their attention mask."""
    width = max(length, *map(len, prompts))
    tokens = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    return tokens, [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
