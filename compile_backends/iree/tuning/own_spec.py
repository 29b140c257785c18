"""The tuning specs that a study file names."""

import codecs
import functools
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from compile_backends.iree.targets import SPEC_FLAG, TARGETS, target_flags
from compile_backends.iree.toolchain import compile_arguments
from compile_backends.plugin import Config, FieldError, Knob, Subject, user_files
from search_spaces.knobs import as_text
from search_spaces.study_file.space_parser import parse_choice, parse_space

FILE = "tuning_spec.mlir"  # in a module's folder and in an export
KNOB = Knob("tuning_spec", "a file with an IREE tuning spec of your own, in place of the tile knobs", None)
_ANSWER_SECONDS = 60
_ONE_DISPATCH = """
util.func public @twice(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  util.return %y : tensor<4xf32>
}
"""
Place = tuple[str, ...]


def name_in(config: Config) -> str | None:
    """The spec that a config uses. IREE's own flag for it is accepted too."""
    given = config.get(KNOB.name) or config.get(SPEC_FLAG)
    return as_text(given) if given else None


def named(subject: Subject, knobs: Sequence[Knob]) -> dict[str, Place]:
    """Each spec of the study, with the place where the study file names it."""
    baseline = parse_choice(knobs, subject.baseline, "baseline")
    sections = {
        "baseline": {name: [value] for name, value in baseline.items()},
        "space": parse_space(knobs, subject.space).dimensions,
    }
    return {
        as_text(value): (section, *place)
        for section, values in sections.items()
        for place in ((KNOB.name,), ("flags", SPEC_FLAG))
        for value in values.get(place[-1], ())
        if value
    }


def content(subject: Subject, name: str) -> bytes:
    return user_files.path_of(subject.folder, name).read_bytes().removeprefix(codecs.BOM_UTF8)


def flag(subject: Subject) -> str:
    """Makes a compiler that runs in the folder of `FILE` apply it."""
    return f"{TARGETS[subject.device.family].spec_flag}={FILE}"


def checked_digest(subject: Subject, name: str, place: Place) -> str:
    """Raises FieldError unless the compiler accepts the spec."""
    try:
        spec = content(subject, name)
    except OSError as error:
        raise FieldError(place, f"cannot read the tuning spec {error.filename}: {error.strerror}") from error
    flags = [*target_flags(subject.device, 1), flag(subject), "--compile-to=executable-configurations"]
    if error_line := _first_error(tuple(compile_arguments(subject, Path("-"), Path("-"), flags)), spec):
        raise FieldError(place, f"IREE refuses the tuning spec {name}: {error_line.replace(FILE, name)}")
    return user_files.digest(user_files.path_of(subject.folder, name))


@functools.cache
def _first_error(command: Sequence[str | Path], spec: bytes) -> str | None:
    """The exit code is not enough: for CUDA the compiler prints the error, and goes on without the spec."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, FILE).write_bytes(spec)
        done = subprocess.run(
            command, input=_ONE_DISPATCH.encode(), cwd=folder, capture_output=True, timeout=_ANSWER_SECONDS, check=False
        )
    errors = (line for line in done.stderr.decode(errors="replace").splitlines() if ": error: " in line)
    return next((line.split(": error: ")[1] if line.startswith("<stdin>") else line for line in errors), None)
