"""Where the time went."""

from dataclasses import dataclass

from storage.trials import Purpose
from tuner.output.text import counted
from tuner.study.result import StudyResult


@dataclass(frozen=True)
class Phase:
    title: str
    seconds: float
    detail: str


def phases(result: StudyResult) -> list[Phase]:
    """Where trials overlap, the phases add up to more than the study took."""
    trials, checks = result.trials, result.drift_checks
    cached = sum(trial.build.cached is True for trial in trials)
    builds = [trial.compile_seconds for trial in trials if trial.compile_seconds is not None]
    scores = [trial.quality_seconds for trial in trials if trial.quality_seconds]
    runs = [trial.run_seconds for trial in trials if trial.run_seconds and trial.has_run]
    failed = [trial.run_seconds for trial in trials if trial.run_seconds and not trial.has_run]
    again = [run.work_seconds for run in result.repeats.runs]
    replays = [run.work_seconds for run in result.runs_for(Purpose.REPLAY)]
    found = [
        Phase(
            "Compiling", sum(builds), counted(len(builds) - cached, "build") + f", and {cached:,} cached" * bool(cached)
        ),
        Phase("Checking quality", sum(scores), counted(len(scores), "config")),
        Phase("Measuring", sum(runs), counted(len(runs), "run")),
        Phase("Runs that failed", sum(failed), counted(len(failed), "run")),
        Phase("Checking for drift", sum(run.work_seconds for run in checks), counted(len(checks), "run")),
        Phase("Confirming", sum(again), counted(len(again), "run")),
        Phase("Replaying the trace", sum(replays), counted(len(replays), "run")),
    ]
    rest = result.spent_seconds - sum(phase.seconds for phase in found)
    found.append(Phase("The rest", rest, "starting, downloading, proposing and waiting"))
    return [phase for phase in found if phase.seconds > 0]
