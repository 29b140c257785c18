"""A check, for people: its progress on standard error, and its verdict."""

import sys
from collections.abc import Iterator

from search_spaces.metrics import CAPACITY, LIMITED
from search_spaces.privacy.masking import mask
from search_spaces.units import format_rate
from tuner.output.text import counted, printable
from tuner.search.check.regression import Check, Conclusion
from tuner.study.judged import JudgedTrial

_HEADLINES = {Conclusion.PASSED: "passed", Conclusion.REGRESSED: "REGRESSED", Conclusion.DISTURBED: "no verdict"}


class CheckProgress:
    """Plain lines, because a check's output is mostly read in a CI log."""

    def __init__(self) -> None:
        self._told = {"checking the cache"}

    def activity(self, text: str) -> None:
        """Each kind of work is told once, since every reading goes through the same steps."""
        if (work := text.rpartition(": ")[2]) not in self._told:
            self._told.add(work)
            self.note(work)

    def time_left(self, seconds: float) -> None:
        """A check makes no forecast."""

    def note(self, text: str) -> None:
        print(mask(printable(text)), file=sys.stderr, flush=True)

    def trial_ended(self, trial: JudgedTrial) -> None:
        speed = f"throughput {format_rate(trial.throughput)}" if trial.throughput else ""
        self.note(", ".join(filter(None, [f"  {trial.outcome}", speed, "disturbed" * trial.disturbed])))


def check_summary(check: Check) -> str:
    return "\n".join(f"{label:<10}{mask(printable(text))}" for label, text in _lines(check))


def _lines(check: Check) -> Iterator[tuple[str, str]]:
    assessment, stored, today, name = check.assessment, check.stored, check.today, check.record.name
    yield "Check", f"{name}, trial {stored.number}: {_HEADLINES[assessment.verdict]}"
    for reason in assessment.reasons:
        yield "Why", reason
    if today and (speed := assessment.speed):
        now = f"{format_rate(today.throughput)} {check.record.unit}, and the study had {format_rate(stored.throughput)}"
        interval = f"95% interval {speed.low:.2f} to {speed.high:.2f}, {counted(speed.rounds, 'reading')}"
        yield "Speed", f"{now}: {speed.ratio:.2f}× ({interval})"
        for figure, metric in ({CAPACITY.name: CAPACITY} | LIMITED).items():
            if (value := metric.of(today)) is not None and (was := metric.of(stored)) is not None:
                yield "", f"{figure} is {metric.format(value)}, and was {metric.format(was)}"
    for what, (before, after) in check.changes.items():
        yield "Changed", f"{what} was {before}, and is {after or 'gone'}"
    if check.is_rebuilt and not check.changes:
        yield "Changed", "the build, though no version that the study recorded; a new release of tuner can do that"
    elif not check.changes:
        suspects = "; suspect the host, or a program that is not tracked" * (assessment.verdict == Conclusion.REGRESSED)
        yield "Changed", f"no version that the study recorded{suspects}"
    for warning in check.warnings:
        yield "Warning", warning
    if assessment.verdict == Conclusion.DISTURBED:
        yield "Next", "check again when the machine is quiet"
    elif assessment.verdict == Conclusion.REGRESSED:
        yield "Logs", f"tuner logs {name} check"
        if check.changes:
            yield "Next", f"undo the change, or tune again: tuner run STUDY.yaml --from {name} --name NEW_NAME"
