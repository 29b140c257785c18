"""A process that a backend asks to have run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compile_backends.runtime import launch


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets one
    folder: Path | None = None
    shared_memory: Path | None = None  # a folder such as /dev/shm; the files that it maps there go when it ends


def module_arguments(python: str, module: str, *arguments: str | Path) -> list[str | Path]:
    """The command line that runs one of our modules under this interpreter."""
    return [python, Path(launch.__file__), module, *arguments]
