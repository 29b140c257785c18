"""`worker TASK JOB FILE` is a trial's process. `main` is the entry point of an export's `run.py`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from compile_backends import harness
from compile_backends.gaudi.runtime import ranks
from compile_backends.gaudi.runtime.settings import MODEL_FOLDER, SCALES_FOLDER
from compile_backends.runtime.frameworks import lockstep
from compile_backends.runtime.frameworks.bench import run_bench
from compile_backends.runtime.frameworks.job import Job, run_task
from compile_backends.runtime.frameworks.likelihood import perplexity

_CALIBRATION_OUTPUT = 32


def calibrate(job: Job, file: Path) -> None:
    if not job["prompts"]:
        sys.exit("fp8 is calibrated on text, and the model has no tokenizer.json")
    with ranks.start(job | {"scales": str(file.parent), "recording": True}) as model:
        for prompt in job["prompts"]:
            model.decode([prompt], _CALIBRATION_OUTPUT)
        model.save_ranges()


def measure(job: Job, request: Path) -> None:
    print(job["settings"], flush=True)
    with ranks.start(job) as model:
        lockstep.serve_request(model, request)


def score(job: Job, file: Path) -> None:
    with ranks.start(job) as model:
        harness.write_json(file, perplexity(model.logits, job["windows"]))


def answer(job: Job, file: Path) -> None:
    """The library's loop gives tokens, and no probabilities."""
    with ranks.start(job) as model:
        print(job["mark"], flush=True)
        asked = zip(job["prompts"], job["lengths"], strict=True)
        replies = lockstep.lending_this_thread(lambda: [_reply(model, *each) for each in asked])
    harness.write_json(file, [{"tokens": tokens, "likeliest": []} for tokens in replies])


def _reply(model: ranks.Ranks, prompt: list[int], count: int) -> list[int]:
    return [step[0] for step in lockstep.stream(lambda streamer: model.decode([prompt], count, streamer))][:count]


def main(folder: Path) -> None:
    def bench(config: dict[str, Any], request: harness.Request) -> harness.Report:
        paths = {"checkpoint": str(folder / MODEL_FOLDER), "scales": str(folder / SCALES_FOLDER)}
        with ranks.start({"settings": config["runtime"], **paths}) as model:
            return lockstep.measure(model, request)

    run_bench(folder, bench)


if __name__ == "__main__":
    run_task(calibrate=calibrate, measure=measure, score=score, answer=answer)
