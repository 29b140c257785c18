"""Measures and scores a compiled program, for a trial's worker and for an export's `bench` command."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from compile_backends import harness
from compile_backends.runtime.frameworks.bench import run_bench
from compile_backends.runtime.frameworks.job import Job
from compile_backends.runtime.static_batch.program import Program, generate, perplexity

Load = Callable[[Job], Program]


def measure(load: Load, job: Job, request: Path) -> None:
    program = load(job)
    harness.serve_request(request, partial(generate, program), program.vocabulary, program.peak_bytes)


def score(load: Load, job: Job, file: Path) -> None:
    harness.write_json(file, perplexity(load(job), job["windows"]))


def main(folder: Path, worker: str) -> None:
    """The entry point of an export's `run.py`. `worker` is the module that defines the trial's `load`."""

    def bench(config: dict[str, Any], request: harness.Request) -> harness.Report:
        paths = {name: str(folder / path) for name, path in config["folders"].items()}
        program = importlib.import_module(worker).load(config["runtime"] | paths)
        return harness.measure(request, partial(generate, program), program.vocabulary, program.peak_bytes)

    run_bench(folder, bench)
