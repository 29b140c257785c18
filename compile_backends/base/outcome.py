"""How a trial can end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Outcome(StrEnum):
    OK = "ok"
    SCREENED = "screened"
    OVER_LIMIT = "over_limit"
    CUT_SHORT = "cut_short"
    COMPILED = "compiled"
    RUNNING = "running"
    DEVICE_OOM = "device_oom"
    HOST_OOM = "host_oom"
    UNSUPPORTED = "unsupported"
    COMPILE_ERROR = "compile_error"
    DEVICE_BUSY = "device_busy"
    TIMEOUT = "timeout"
    CRASH = "crash"
    ENVIRONMENT = "environment"
    UNKNOWN = "unknown"


class Blame(StrEnum):
    """What failed, where that was neither the config nor the software that is measured."""

    DEVICE = "device"  # a device, its driver or a link between devices; a config that needs less may still run
    MACHINE = "machine"  # the disk, a credential, or something else that every config needs
    WORKER = "worker"  # the worker was lost


@dataclass(frozen=True)
class MemoryFigures:
    """The sizes in an out-of-memory report. A figure that the report does not give is None."""

    requested_bytes: int | None = None  # the allocation that was refused
    held_bytes: int | None = None  # what the program held at that moment
    free_bytes: int | None = None
    capacity_bytes: int | None = None
    parts: Mapping[str, int] = field(default_factory=dict)  # a breakdown of `held_bytes`

    @property
    def needed_bytes(self) -> int | None:
        return (self.held_bytes or 0) + (self.requested_bytes or 0) or None


@dataclass(frozen=True)
class Failure:
    kind: Outcome
    evidence: str
    advice: str = ""
    needed_bytes: int | None = None  # a lower bound for one device: what was held plus what was refused
    figures: MemoryFigures = MemoryFigures()
    correction: str = ""  # a specific change that the message implies, such as the new name of a flag
    is_accident: bool = False  # the program was killed from outside, so another attempt may succeed
    blame: Blame | None = None
