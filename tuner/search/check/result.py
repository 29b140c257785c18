"""What a check found. The terminal and the JSON both show it."""

from dataclasses import dataclass
from typing import Any

from storage.records import StudyRecord
from tuner.search.check.regression import Assessment, Conclusion
from tuner.study.judged import JudgedTrial, with_medians


@dataclass(frozen=True)
class Check:
    record: StudyRecord  # as it is stored
    stored: JudgedTrial  # the winner, with the medians of the study's readings
    is_confirmed: bool
    tolerance: float
    changes: dict[str, tuple[str, str | None]]  # each version that differs, as it was and as it is; None if it is gone
    assessment: Assessment

    @property
    def today(self) -> JudgedTrial | None:
        """The winner with today's medians. None unless its speed could be measured."""
        timed = [run for run in self.assessment.runs if run.objective]
        return with_medians(timed[-1], timed) if self.assessment.speed else None

    @property
    def is_rebuilt(self) -> bool:
        """Whether today's build is another than the one that the study measured."""
        return self.assessment.runs[0].build.artifacts != self.stored.build.artifacts

    @property
    def warnings(self) -> list[str]:
        found = list(self.assessment.warnings)
        if not self.is_confirmed:
            found.append("the winner is unconfirmed: its stored figure is a single reading, and may have been lucky")
        if self.stored.disturbed:
            found.append("the stored figures were disturbed and are likely too slow, so a loss may go unseen")
        return found

    def as_json(self) -> dict[str, Any]:
        assessment, today = self.assessment, self.today
        verdict, speed = assessment.verdict, assessment.speed
        return {
            "name": self.record.name,
            "trial": self.stored.number,
            "verdict": verdict.value,
            "regressed": None if verdict == Conclusion.DISTURBED else verdict == Conclusion.REGRESSED,
            **{key: speed and getattr(speed, key) for key in ("ratio", "low", "high")},
            "tolerance": self.tolerance,
            "unit": self.record.unit,
            "throughput": today and today.throughput,
            "stored_throughput": self.stored.throughput,
            "reasons": list(assessment.reasons),
            "changes": [{"what": what, "was": was, "now": now} for what, (was, now) in self.changes.items()],
            "rebuilt": self.is_rebuilt,
            "warnings": self.warnings,
            "runs": [run.as_json() for run in assessment.runs],
        }
