"""Generates, measures and scores with prefill and decode graphs of fixed shapes, called as their servers call them.

It runs under the vendor's interpreter, for a trial's worker and for an export's `bench` command.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from compile_backends import harness
from compile_backends.runtime.frameworks.bench import run_bench
from compile_backends.runtime.frameworks.job import Job, run_task

_SHORTEST_PREFILL = 3  # Neuron pads positions with 1, and needs the last token's position to be the only highest one
_LISTED = 10


class Program(Protocol):
    """A compiled model with one KV cache slot per sequence. It returns each one's logits, or the token it chose."""

    batch_size: int
    context: int
    vocabulary: int

    def prefill(self, prompts: Sequence[Sequence[int]]) -> Iterator[NDArray[Any]]:
        """Writes the prompts into the slots in order, and yields the outputs of each group as it finishes."""

    def decode(self, tokens: Sequence[int], positions: Sequence[int]) -> NDArray[Any]: ...

    def peak_bytes(self) -> int | None:
        """The peak memory of the fullest device."""


def generate(program: Program, prompts: Sequence[Sequence[int]], lengths: Sequence[int]) -> Iterator[Sequence[int]]:
    """Generates a batch for the harness. A finished sequence idles in its slot, at its last position."""
    tokens: list[int] = []
    for output in program.prefill(prompts):
        tokens += _chosen(output)
        yield range(len(tokens) - len(output), len(tokens))
    for step in range(1, max(lengths)):
        tokens = _chosen(program.decode(tokens, _positions(prompts, lengths, step)))
        yield [number for number, length in enumerate(lengths) if step < length]


def _positions(prompts: Sequence[Sequence[int]], lengths: Sequence[int], step: int) -> list[int]:
    return [len(prompt) + min(step, length) - 1 for prompt, length in zip(prompts, lengths, strict=True)]


def _chosen(output: NDArray[Any]) -> list[int]:
    return list((output.argmax(-1) if output.ndim > 1 else output).tolist())


def perplexity(program: Program, windows: Sequence[Sequence[int]]) -> float:
    """The teacher-forced perplexity, with one window in each slot."""
    groups = [windows[start : start + program.batch_size] for start in range(0, len(windows), program.batch_size)]
    with np.errstate(all="ignore"):  # logits that overflow must give a perplexity that fails the quality limit
        return float(np.exp(np.mean([value for group in groups for value in _surprisals(program, group)])))


def _surprisals(program: Program, windows: Sequence[Sequence[int]]) -> Iterator[float]:
    """The negative log-likelihood of each token. Prefill gives only the last logits, so tokens are decoded singly.

    Halfway through, a prefill rewrites the cache, so that the rest of the window also tests the prefill graph.
    """
    width = max(map(len, windows))
    rows = [[*window, *[0] * (width - len(window))] for window in windows]
    rows += rows[:1] * (program.batch_size - len(rows))
    for given in range(1, width):
        if given == max(width // 2, _SHORTEST_PREFILL):
            logits = np.concatenate(list(program.prefill([row[:given] for row in rows])))
        else:
            logits = program.decode([row[given - 1] for row in rows], [given - 1] * len(rows))
        for window, row in zip(windows, logits, strict=False):
            if given < len(window):
                shifted = row.astype(np.float64) - row.max()
                yield float(np.log(np.exp(shifted).sum()) - shifted[window[given]])


Load = Callable[[Job], Program]


def measure(load: Load, job: Job, request: Path) -> None:
    program = load(job)
    harness.serve_request(request, partial(generate, program), program.vocabulary, program.peak_bytes)


def score(load: Load, job: Job, file: Path) -> None:
    harness.write_json(file, perplexity(load(job), job["windows"]))


def answer(load: Load, job: Job, file: Path) -> None:
    program, replies = load(job), []
    print(job["mark"], flush=True)
    for start in range(0, len(job["prompts"]), program.batch_size):
        group = slice(start, start + program.batch_size)
        replies += _replies(program, job["prompts"][group], job["lengths"][group])
    harness.write_json(file, replies)


def _replies(program: Program, prompts: list[list[int]], lengths: list[int]) -> list[dict[str, list[Any]]]:
    replies: list[dict[str, list[Any]]] = [{"tokens": [], "likeliest": []} for _ in prompts]
    spare = program.batch_size - len(prompts)
    prompts, lengths = prompts + prompts[:1] * spare, lengths + lengths[:1] * spare
    output = np.concatenate(list(program.prefill(prompts)))
    for step in range(1, max(lengths) + 1):
        tokens = _chosen(output)
        for reply, length, token, row in zip(replies, lengths, tokens, output, strict=False):
            if step <= length:
                reply["tokens"].append(token)
                reply["likeliest"] += [_likeliest(row)] if output.ndim > 1 else []
        if step < max(lengths):
            output = program.decode(tokens, _positions(prompts, lengths, step))
    return replies


def _likeliest(logits: NDArray[Any]) -> list[tuple[int, float]]:
    with np.errstate(all="ignore"):  # logits that overflow give no probabilities, and then the tokens are compared
        shifted = logits.astype(np.float64) - logits.max()
        logprobs = shifted - np.log(np.exp(shifted).sum())
    return [(int(token), float(logprobs[token])) for token in np.argsort(-logprobs)[:_LISTED]]


def run_worker(load: Load) -> None:
    run_task(measure=partial(measure, load), score=partial(score, load), answer=partial(answer, load))


def main(folder: Path, worker: str) -> None:
    """The entry point of an export's `run.py`. `worker` is the module that defines the trial's `load`."""

    def bench(config: dict[str, Any], request: harness.Request) -> harness.Report:
        paths = {name: str(folder / path) for name, path in config["folders"].items()}
        program = importlib.import_module(worker).load(config["runtime"] | paths)
        return harness.measure(request, partial(generate, program), program.vocabulary, program.peak_bytes)

    run_bench(folder, bench)
