"""Progress on standard error: a live line on a terminal, plain lines elsewhere."""

import contextlib
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from compile_backends.base.outcome import Outcome
from search_spaces.units import format_rate
from tuner.output import code_analysis
from tuner.output.text import changes, make_console, outcome_text, printable
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.result import StudyResult
from tuner.study.sharing import Sharing

_STYLES = {Outcome.OK: "", Outcome.COMPILED: "", Outcome.SCREENED: "dim", Outcome.CUT_SHORT: "dim"}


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
        self._live = Progress(
            SpinnerColumn(),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[standing]}  {task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,  # drawing competes with what is measured
            disable=not self._console.is_terminal,
        )
        self._task = self._live.add_task("", total=trial_limit, completed=self._spent, standing=self._standing())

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
            self._print(text)
        self._activity = text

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
        self._live.update(self._task, completed=self._spent, standing=self._standing())

    def _print(self, text: str, style: str = "") -> None:
        with contextlib.suppress(OSError):  # a full disk under the log must not end the study
            self._console.print(printable(self._shown(text)), style=style, soft_wrap=True)

    def _standing(self) -> str:
        best, count = (
            best_of(self._trials.values()),
            f"{self._spent}/{self._limit}" if self._limit else str(self._spent),
        )
        return f"{count} trials" + (f", best {format_rate(best.objective)} {self._unit}" if best else "")
