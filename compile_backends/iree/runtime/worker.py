"""`worker measure|score JOB FILE`: a trial's process. FILE is the harness's request, or takes the perplexity."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compile_backends import harness
from compile_backends.iree.runtime.engine import Generation, PagedGenerator
from compile_backends.iree.runtime.likelihood import perplexity, surprisal
from compile_backends.iree.runtime.settings import IreeSettings

_DECODED_TOKENS = 8  # at the end of each window, because decoding is separate code that can be miscompiled too


def score(engine: PagedGenerator, windows: Sequence[Sequence[int]]) -> float:
    """Returns the perplexity of the windows, with each token predicted from the true tokens before it."""
    model, surprisals = engine.model, []
    for window in windows:
        generation = Generation(list(window[: max(1, len(window) - 1 - _DECODED_TOKENS)]))
        for _, (count,), hidden in engine.prefill_chunks([generation]):
            targets = window[generation.cached - count + 1 : generation.cached + 1]
            surprisals.append(surprisal(model.to_host(model.call("logits", hidden), count), targets))
        for position in range(len(generation.tokens), len(window) - 1):
            generation.tokens.append(window[position])
            surprisals.append(surprisal(model.to_host(engine.decode([generation]), 1), [window[position + 1]]))
        engine.release(generation)
    return perplexity(np.concatenate(surprisals))


def main(task: str, job_file: Path, file: Path) -> None:
    job = json.loads(job_file.read_text())
    engine = PagedGenerator(Path(job["module"]), Path(job["weights"]), IreeSettings(**job["settings"]))
    if task == "score":
        harness.write_json(file, score(engine, job["windows"]))
    else:
        harness.serve_request(file, engine.generate, engine.settings.vocabulary, engine.model.peak_bytes)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
