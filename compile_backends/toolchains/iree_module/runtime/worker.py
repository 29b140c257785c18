"""`worker JOB REQUEST` is a trial's process."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from compile_backends import harness
from compile_backends.toolchains.iree_module.runtime.fingerprint import fingerprint
from compile_backends.toolchains.iree_module.runtime.job import CONFIG_MISMATCH, STUDY_MISMATCH, Job
from compile_backends.toolchains.iree_module.runtime.loaded_function import LoadedFunction, MismatchError


def _fingerprints(function: LoadedFunction, shapes: str) -> dict[str, list[float]]:
    """Fingerprints the outputs of the first call. Later calls may see inputs that were changed in place."""
    outputs = enumerate(function.outputs())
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
