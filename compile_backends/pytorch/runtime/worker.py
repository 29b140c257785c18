"""`worker convert|measure|score JOB FILE` is a trial's process."""

from __future__ import annotations

import platform
from pathlib import Path

from compile_backends.harness import write_json
from compile_backends.pytorch.runtime import loaders
from compile_backends.pytorch.runtime.model import TorchModel
from compile_backends.pytorch.runtime.settings import TorchSettings, WeightFormat
from compile_backends.runtime.cards import gpus
from compile_backends.runtime.frameworks import lockstep
from compile_backends.runtime.frameworks.job import Job, run_task
from compile_backends.runtime.frameworks.likelihood import perplexity
from compile_backends.runtime.frameworks.older_config import readable_checkpoint


def convert(job: Job, file: Path) -> None:
    with readable_checkpoint(Path(job["checkpoint"])) as checkpoint:
        loaders.convert(checkpoint, file.parent, WeightFormat(**job["format"]))


def measure(job: Job, request: Path) -> None:
    lockstep.serve_request(_load(job), request)


def score(job: Job, file: Path) -> None:
    write_json(file, perplexity(_load(job).logits, job["windows"]))


def _load(job: Job) -> TorchModel:
    settings = TorchSettings(**job["settings"])
    # Hosts that look alike can fail differently, so the log names this host's card.
    attached = [] if settings.device == "cpu" else gpus.attached(settings.device)
    print(f"{settings}\nkernel {platform.release()}, cards {attached}", flush=True)
    return TorchModel(Path(job["weights"]), settings)


if __name__ == "__main__":
    run_task(convert=convert, measure=measure, score=score)
