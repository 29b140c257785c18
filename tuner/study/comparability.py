"""Says when the figures of two studies cannot be set against each other."""

import hashlib
from collections.abc import Iterator

from search_spaces.devices import find_device
from storage.records import StudyRecord
from tuner.study.result import StudyResult

_LONGEST_VERSION = 64


def versions_of(record: StudyRecord) -> dict[str, str]:
    """All that identifies the toolchain and the user's scripts. A long text, such as a CPU's features, is digested."""
    found = record.toolchain.target_details | record.toolchain.versions
    return {
        name: text if len(text) <= _LONGEST_VERSION else hashlib.sha256(text.encode()).hexdigest()[:16]
        for name, text in found.items()
    }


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
    if first.unit != other.unit:
        yield f"{first.name} counts {first.unit}, and {other.name} counts {other.unit}"
    ours, theirs = first.model, other.model
    if bool(ours) != bool(theirs):
        yield f"{(other if ours else first).name} names no model, so {both} may not run the same one"
    elif ours and theirs and (ours.differs_from(theirs) or theirs.differs_from(ours)):
        yield f"{both} run different {'revisions of the model' if ours.location == theirs.location else 'models'}"
    if _requests(first) != _requests(other):
        yield f"{both} have different workloads"
    if bool(first.traffic) != bool(other.traffic):
        served, batched = (first, other) if first.traffic else (other, first)
        yield f"{served.name} was measured through a server, with its queue, and {batched.name} without one"
    elif first.traffic and _latency_limits(first) != _latency_limits(other):
        yield f"{both} have different latency limits, and a capacity holds only for its own limits"


def cautions(first: StudyRecord, other: StudyRecord) -> Iterator[str]:
    """What to bear in mind where the figures do compare."""
    both, counts = f"{first.name} and {other.name}", [find_device(r.definition.device).count for r in (first, other)]
    if counts[0] != counts[1]:
        yield f"{both} have {counts[0]} and {counts[1]} devices, and each speed counts all the replicas that fit"
    if first.unit == other.unit != "tokens/s" and first.definition.backend != other.definition.backend:
        yield f"{both} run different programs, so their {first.unit} compare only if both count the same work"


def _requests(record: StudyRecord) -> object:
    """The rate is left out, because it decides the number of replicas and not the speed of one."""
    workload, shares = record.definition.workload, dict[tuple[int, int], float]()
    total = sum(request.weight for request in workload.requests)
    for request in workload.requests:
        shape = request.input_tokens, request.output_tokens
        shares[shape] = shares.get(shape, 0) + request.weight / total
    rounded = {shape: round(share, 6) for shape, share in shares.items()}
    return rounded, workload.shared_prefix_tokens, bool(workload.trace)


def _latency_limits(record: StudyRecord) -> object:
    limits = record.definition.limits
    latencies = limits.time_to_first_token, limits.time_per_output_token
    return latencies, any(latencies) and limits.attainment
