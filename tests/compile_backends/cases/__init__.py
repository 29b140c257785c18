"""What `test_every_backend.py` needs to know of each backend.

A module here is named after its backend, and has `case(folder, model, monkeypatch)`, which returns a `Case`.
`folder` will hold the study file, and `model` is a tiny Llama.
"""

from dataclasses import dataclass

WORKLOAD = {"input_tokens": 12, "output_tokens": 4}


@dataclass(frozen=True)
class Case:
    study: dict  # a study file's content, whose baseline runs
    other_build: dict  # changes to the baseline that need other artifacts
    bench: tuple = ("run.py", "bench")  # a script of the export that prints a throughput; empty if it has none
    scored: bool = True  # whether the baseline gets a perplexity
    portable: bool = True  # whether cache keys are free of the study's folder
    without_toolchain: dict | None = None  # changes to `backend`; by default, an interpreter with no packages
