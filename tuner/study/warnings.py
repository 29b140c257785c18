"""What a reader must know before trusting a trial's figures. The terminal, the JSON, reports and exports all say it."""

from collections.abc import Iterator, Sequence

from compile_backends.base.outcome import Outcome
from search_spaces.units import format_rate
from storage.records import StudyRecord
from tuner.study.judged import JudgedTrial

_LARGE_GAP = 1.2  # the ratio between a first reading and its confirmation that is pointed out


def about_trial(study: StudyRecord, first: JudgedTrial, standing: JudgedTrial, share: float) -> Iterator[str]:
    """`standing` is the trial with its confirmed figures, where it has any. Replays left it `share` of their speed."""
    if standing.disturbed:
        yield f"the figures of trial {first.number} were disturbed, and are likely too slow: {_cause([standing])}"
    before = first.throughput
    after = standing.throughput and standing.throughput / share
    if before and after and max(before, after) > _LARGE_GAP * min(before, after):
        yield (
            f"trial {first.number} first read {format_rate(before)} {study.unit}, and {format_rate(after)} when "
            "measured again: its speed or the machine's is unsteady"
        )
    if study.definition.limits.memory and standing.outcome == Outcome.OK and not standing.peak_bytes:
        yield "the run showed no peak of memory, so only a prediction was held against the memory limit"
    if not study.definition.quality.enabled:
        yield "its quality was not checked, because the study has `quality: off`"
    yield from standing.notes


def about_search(trials: Sequence[JudgedTrial], confirmation_runs: Sequence[JudgedTrial]) -> Iterator[str]:
    runs = [run for run in (*trials, *confirmation_runs) if run.run_seconds is not None]
    if disturbed := [run for run in runs if run.disturbed]:
        yield (
            f"the machine was busy: {len(disturbed)} of {len(runs)} readings stayed disturbed ({_cause(disturbed)}), "
            "so the ranking and the gain may be wrong"
        )


def _cause(runs: Sequence[JudgedTrial]) -> str:
    interference, drift = (max(getattr(run, name) or 0 for run in runs) for name in ("interference", "drift"))
    if drift > interference:
        return f"a known config ran up to {drift:.0%} slower than usual"
    return f"other work took {'up to ' * (len(runs) > 1)}{interference:.0%} of the device"
