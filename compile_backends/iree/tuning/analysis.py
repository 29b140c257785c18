"""`analysis JOB OUTPUT`: the build step that turns the compiler's dumps into a `CodeAnalysis`."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from compile_backends.harness import write_json
from compile_backends.iree.tuning.arithmetic import PHASES, Product, matrix_share
from compile_backends.iree.tuning.dumps import Dispatch, dump_flags, read_dispatches, read_sources
from compile_backends.runtime.code_analysis import CodeAnalysis

_NO_DUMPS = "the generated code was not analyzed, because the compiler's dumps hold no assembly"
_NO_PTXAS = "registers and spills are unknown: they need a `ptxas` on the PATH that knows this GPU"
_CHOICE = re.compile(r"#iree_codegen\.translation_info<.*|lowering_config<\{.*?\}>")


def analyze(work: Sequence[Product], dispatches: Sequence[Dispatch], notes: Sequence[str] = ()) -> CodeAnalysis:
    by_phase = {phase: matrix_share([each for each in work if each.phase == phase], dispatches) for phase in PHASES}
    known = [dispatch for dispatch in dispatches if dispatch.usage.registers is not None]
    worst = max(known, key=lambda dispatch: dispatch.usage.spilled_bytes or 0, default=None)
    if not known:
        notes = [*notes, _NO_PTXAS if dispatches else _NO_DUMPS]
    return CodeAnalysis(
        matrix_share(work, dispatches),
        {phase: share for phase, share in by_phase.items() if share is not None},
        registers=max((dispatch.usage.registers or 0 for dispatch in known), default=None),
        spilled_bytes=worst.usage.spilled_bytes if worst else None,
        spilling_kernel=worst.name if worst and worst.usage.spilled_bytes else None,
        notes=list(notes),
    )


def changes_nothing(dispatches: Sequence[Dispatch], command_without_spec: Sequence[str], folder: Path) -> bool:
    """Whether the compiler makes the same choices without the spec. It does not say what a spec has matched."""
    with tempfile.TemporaryDirectory() as dumps:
        command = [*command_without_spec, *dump_flags(Path(dumps)), "--compile-to=executable-configurations"]
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False)
        own = read_sources(Path(dumps))
    return bool(dispatches) and all(
        _CHOICE.findall(dispatch.source) == _CHOICE.findall(own.get(dispatch.name, "")) for dispatch in dispatches
    )


def main(job_file: Path, output: Path) -> None:
    job, notes = json.loads(job_file.read_text()), []
    dumps = Path(job["dumps"])
    dispatches = read_dispatches(dumps, job["architecture"])
    if job["spec"] and changes_nothing(dispatches, job["command_without_spec"], dumps.parent):
        notes.append(f"the tuning spec {job['spec']} changes no dispatch: it may have been written for other shapes")
    write_json(output, asdict(analyze([Product(**product) for product in job["products"]], dispatches, notes)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
