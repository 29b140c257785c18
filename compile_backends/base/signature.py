"""A signature describes how a toolchain words one kind of failure."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from compile_backends.base.outcome import Blame, MemoryFigures, Outcome

ONE_LARGE_BUFFER = (
    "prefill's logits and attention scores are the largest buffers: set prefill_logits to last, set prefill_chunk, or "
    "lower batch_size. If the config should fit, try allocator: caching; if not, a smaller dtype or a higher tp_degree"
)


class Depth(IntEnum):
    """How close a line is to the cause. A log usually has several such lines, and the closest one counts."""

    CAUSE = 0
    SYMPTOM = 1  # counts unless a cause explains it, such as an assertion or a peer's timeout
    WRAPPER = 2  # says only how the program ended, such as a signal or "compilation failed"
    HINT = 3  # counts only if the log has nothing else, such as one refused request


@dataclass(frozen=True)
class Signature:
    """`figures` and `correction` are called with the text of the log from the matching line on."""

    kind: Outcome
    pattern: str  # in RE2's syntax, for one line. A group named `option` holds an option that the tool refused
    advice: str = ""  # if empty, the advice comes from the engine that wrote the log, or is the kind's default
    depth: Depth = Depth.CAUSE
    figures: Callable[[str], MemoryFigures] | None = None
    correction: Callable[[str], str] | None = None  # a specific change that the message implies, or ""
    generic: bool = False  # the engine that wrote the log may replace `advice` with its own
    when: str = ""  # a pattern that some line of the log must match too
    is_warning: bool = False  # the line is only a warning, and counts because of the failure that `when` finds
    blame: Blame | None = None  # set if the machine has failed, and not the software on it


def any_of(*patterns: str) -> str:
    return "|".join(patterns)
