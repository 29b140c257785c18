"""Progress on standard error: a live line on a terminal, plain lines elsewhere."""

import contextlib
import time
from typing import Self

from rich.progress import Progress, ProgressColumn, SpinnerColumn, Task, TextColumn
from rich.table import Column
from rich.text import Text

from compile_backends.base.outcome import Outcome
from search_spaces.units import format_duration
from tuner.output import code_analysis
from tuner.output.text import changes, make_console, outcome_text, printable, speed
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.result import StudyResult
from tuner.study.sharing import Sharing

_STYLES = {Outcome.OK: "", Outcome.COMPILED: "", Outcome.SCREENED: "dim", Outcome.CUT_SHORT: "dim"}


class _Clock(ProgressColumn):
    """The study's time so far, and the latest forecast counting down."""

    def __init__(self, spent_seconds: float) -> None:
        super().__init__(Column(no_wrap=True))
        self._origin = time.monotonic() - spent_seconds
        self.end: float | None = None

    @property
    def time_left(self) -> str:
        if self.end is None:
            return ""
        seconds = self.end - time.monotonic()
        return f"about {format_duration(round(seconds))} left" if seconds >= 1 else "ending later than predicted"

    def render(self, task: Task) -> Text:
        spent = format_duration(max(1, round(time.monotonic() - self._origin)))
        return Text(", ".join(filter(None, [spent, self.time_left])), style="yellow")


class ProgressDisplay:
    def __init__(self, start: StudyResult, sharing: Sharing | None = None) -> None:
        """`sharing` is made from the stored record, so it knows the keys that `start` has hidden."""
        self._shown = (sharing or Sharing(start.record)).shown
        trial_limit = start.record.definition.budget.trial_limit
        self._name, self._baseline, self._trials = (
            start.record.name,
            start.record.baseline,
            dict(enumerate(start.trials)),
        )
        self._unit, self._activity = start.record.unit, ""
        self._notes = [note for part in (start.record.traffic, start.record.origin) if part for note in part.notes]
        self._console, self._spent, self._limit = make_console(stderr=True), start.trials_spent, trial_limit
        self._clock = _Clock(start.spent_seconds)
        self._live = Progress(
            SpinnerColumn(),
            self._clock,
            TextColumn("{task.fields[standing]}\n{task.description}", markup=False, table_column=Column()),
            console=self._console,
            transient=True,
            refresh_per_second=2,  # drawing competes with what is measured
            disable=not self._console.is_terminal,
        )
        self._task = self._live.add_task("", total=None, standing=self._standing())

    def __enter__(self) -> Self:
        self._console.print(f"study {self._name}", style="bold")
        for note in self._notes:
            self.note(note)
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._live.stop()

    def activity(self, text: str) -> None:
        self._live.update(self._task, description=printable(text))
        if not self._console.is_terminal and text != self._activity:
            self._print(f"{text} ({left})" if (left := self._clock.time_left) else text)
        self._activity = text

    def time_left(self, seconds: float) -> None:
        self._clock.end = time.monotonic() + seconds

    def note(self, text: str) -> None:
        self._print(text, "yellow")

    def trial_ended(self, trial: JudgedTrial) -> None:
        trial = self._shown(trial)
        self._trials[trial.number] = trial  # a trial that is measured again ends twice
        self._spent = sum(t.spends_budget and t.outcome != Outcome.RUNNING for t in self._trials.values())
        style = "bold green" if trial is best_of(self._trials.values()) else _STYLES.get(trial.outcome, "yellow")
        line = f"trial {trial.number}: {outcome_text(trial, self._unit)} ({changes(trial, self._baseline)})"
        self._print(line, style)
        if trial.outcome == Outcome.COMPILED and trial.build.code_analysis:
            self._print(f"  {code_analysis.sentence(trial.build.code_analysis)} ({code_analysis.SOURCE})", "dim")
        self._live.update(self._task, standing=self._standing())

    def _print(self, text: str, style: str = "") -> None:
        with contextlib.suppress(OSError):  # a full disk under the log must not end the study
            self._console.print(printable(self._shown(text)), style=style, soft_wrap=True)

    def _standing(self) -> str:
        best, count = (
            best_of(self._trials.values()),
            f"{self._spent}/{self._limit}" if self._limit else str(self._spent),
        )
        return f"{count} trials" + (f", best {speed(best, self._unit)}" if best else "")
