"""`worker JOB REQUEST` is a trial's process."""

import itertools
import json
import sys
from dataclasses import replace
from pathlib import Path

from compile_backends import harness
from compile_backends.iree_module.runtime.fingerprint import fingerprint
from compile_backends.iree_module.runtime.job import CONFIG_MISMATCH, STUDY_MISMATCH, Job
from compile_backends.iree_module.runtime.loaded_function import LoadedFunction, MismatchError


def _fingerprints(function: LoadedFunction, shapes: str) -> dict[str, list[float]]:
    """Fingerprints what the first call returns, and what it leaves in its inputs, such as a KV cache."""
    results = enumerate(function.outputs())
    inputs = ((f"input {n}", tensor) for n, tensor in enumerate(function.tensor_inputs()))
    outputs = itertools.chain(results, inputs)
    return {f"{shapes} {n} {part}": sums for n, output in outputs for part, sums in fingerprint(output).items()}


def main(job: Job, request: Path) -> None:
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
    main(Job(**json.loads(Path(sys.argv[1]).read_text())), Path(sys.argv[2]))
