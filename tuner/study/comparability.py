"""Says when the figures of two studies cannot be set against each other."""

import hashlib
from collections.abc import Iterator

from compile_backends.base.interface import shape_of
from search_spaces.errors import InputError
from storage.records import StudyRecord
from tuner.study.result import StudyResult
from tuner.study.setup import Part, Setup, differences

_LONGEST_VERSION = 64
_STATED = ~Part.PROBED


def short_version(text: str) -> str:
    """A long text, such as a CPU's features, is digested."""
    return text if len(text) <= _LONGEST_VERSION else hashlib.sha256(text.encode()).hexdigest()[:16]


def doubts_about(result: StudyResult) -> Iterator[str]:
    """Why this study's figure compares with no other."""
    name, best = result.record.name, result.best
    if not best:
        yield f"{name} has no winner"
    elif not result.is_confirmed(best):
        yield f"the winner of {name} is unconfirmed: its figure is a single reading, and may have been lucky"
    if best and best.disturbed:
        yield f"the figures of {name} were taken on a disturbed machine, and are likely too slow"


def mismatches(first: StudyRecord, other: StudyRecord) -> Iterator[str]:
    """How two studies measured different things. Another device, backend or version is what a comparison is for."""
    both = f"{first.name} and {other.name}"
    differing = _differing_parts(first, other) - ({Part.MODEL} if _may_be_converted(first, other) else set())
    if Part.UNIT in differing:
        yield f"{first.name} counts {first.unit}, and {other.name} counts {other.unit}"
    if Part.MODEL in differing and first.model and other.model:
        is_same_place = first.model.location == other.model.location
        yield f"{both} run different {'revisions of the model' if is_same_place else 'models'}"
    elif Part.MODEL in differing:
        yield f"{(other if first.model else first).name} names no model, so {both} may not run the same one"
    if Part.REQUESTS in differing:
        yield f"{both} have different workloads"
    if Part.METHOD in differing:
        served, batched = (first, other) if first.traffic else (other, first)
        yield f"{served.name} was measured through a server, with its queue, and {batched.name} without one"
    elif Part.LATENCY_LIMITS in differing and first.traffic:
        yield f"{both} have different latency limits, and a capacity holds only for its own limits"


def cautions(first: StudyRecord, other: StudyRecord) -> Iterator[str]:
    """What to bear in mind where the figures do compare."""
    both = f"{first.name} and {other.name}"
    if _may_be_converted(first, other):
        yield f"{both} load a GGUF file and a checkpoint of the same sizes, which are taken to be one model"
    for count in differences(Setup.of(first), Setup.of(other), Part.DEVICE_COUNT):
        yield f"{both} have {count.was} and {count.now} devices, and each speed counts all the replicas that fit"
    if first.unit == other.unit != "tokens/s" and _differing_parts(first, other) & {Part.BACKEND, Part.OPTIONS}:
        yield f"{both} run different programs, so their {first.unit} compare only if both count the same work"


def _may_be_converted(first: StudyRecord, other: StudyRecord) -> bool:
    """A GGUF file does not say which checkpoint it was made from."""
    if not first.model or not other.model or bool(first.model.gguf) == bool(other.model.gguf):
        return False
    try:
        return shape_of(first.model).is_same_model(shape_of(other.model))
    except InputError:
        return False


def _differing_parts(first: StudyRecord, other: StudyRecord) -> set[Part]:
    """Neither study is the earlier one, so each is compared with the other."""
    ours, theirs = Setup.of(first), Setup.of(other)
    return {each.part for each in (*differences(ours, theirs, _STATED), *differences(theirs, ours, _STATED))}
