"""`worker JOB REQUEST` is a trial's process."""

import itertools
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compile_backends import harness
from compile_backends.iree_module.runtime.call import CONFIG_MISMATCH, STUDY_MISMATCH, CallSettings
from compile_backends.iree_module.runtime.loaded_function import LoadedFunction, MismatchError

_SUMS, _CHUNK = 32, 1 << 16
_MOST_ELEMENTS = 1 << 26  # a larger output is sampled at even intervals
_LARGEST = 1e30  # a larger value is taken for a mask, which would swamp all the others


def fingerprint(output: NDArray[Any]) -> dict[str, list[float]]:
    """Summarizes an output of any size in a few numbers, so that two runs can be compared.

    Each number is a sum of elements with random signs (a count sketch). The distance between two fingerprints is about
    the distance between their outputs, so a single wrong element shows, as it would not in a sample. The positions of
    infinities and NaNs get a fingerprint of their own.
    """
    flat = output.reshape(-1)[:: (output.size // _MOST_ELEMENTS) | 1]
    generator, values, gaps = np.random.default_rng(0), np.zeros(_SUMS), np.zeros(_SUMS)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK].astype(np.float64)
        signs, sums = generator.choice([-1.0, 1.0], chunk.size), generator.integers(_SUMS, size=chunk.size)
        ordinary = np.abs(chunk) < _LARGEST
        values += np.bincount(sums, np.where(ordinary, chunk, 0) * signs, _SUMS)
        gaps += np.bincount(sums, ~ordinary * signs, _SUMS)
    return {"shape": list(output.shape), "values": values.tolist(), "gaps": gaps.tolist()}


def _fingerprints(function: LoadedFunction, shapes: str) -> dict[str, list[float]]:
    """Fingerprints what the first call returns, and what it leaves in its inputs, such as a KV cache."""
    results = enumerate(function.outputs())
    inputs = ((f"input {n}", tensor) for n, tensor in enumerate(function.tensor_inputs()))
    outputs = itertools.chain(results, inputs)
    return {f"{shapes} {n} {part}": sums for n, output in outputs for part, sums in fingerprint(output).items()}


def main(job: CallSettings, request: Path) -> None:
    try:
        function = LoadedFunction(job)
        outputs = _fingerprints(function, job.shapes)
    except MismatchError as error:
        sys.exit(f"{STUDY_MISMATCH if job.as_written else CONFIG_MISMATCH}: {error}")
    report = harness.measure_calls(
        harness.Request.read(request), function.call, job.tokens_per_call, function.peak_bytes
    )
    harness.write_json(request.with_name(harness.REPORT_FILE), replace(report, outputs=outputs))


if __name__ == "__main__":
    main(CallSettings(**json.loads(Path(sys.argv[1]).read_text())), Path(sys.argv[2]))
