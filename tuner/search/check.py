"""Measures a study's winner again with today's toolchain. It writes nothing to the study."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compile_backends.outcome import Outcome
from search_spaces.errors import InputError, TunerError
from search_spaces.units import format_size, parse_percentage
from storage.database import Database
from storage.home import Home
from storage.pruning import keep_within_limit
from storage.records import WORKER_LOST, StudyRecord, TrialRecord, with_medians
from storage.settings import interference_limit
from tuner.execution.cluster.site import ClusterSite
from tuner.execution.dispatch import Dispatcher, Site
from tuner.execution.local_site import LocalSite
from tuner.search.environment import is_machines_fault
from tuner.search.launch import Where, with_model
from tuner.search.loop import Observer
from tuner.search.measurement import Repeat
from tuner.search.regression import CHECK_LOG, Finding, Verdict, examine, reference_of
from tuner.search.trial import Bench, Trial
from tuner.study.comparison import with_comparisons
from tuner.study.problem import Problem
from tuner.study.result import StudyResult, trial_json
from tuner.study.setup import Setup
from tuner.study.warnings import unchecked_limits

_SIMILAR_MEMORY = 0.9  # a host with less than this share of the study's RAM is to blame if it runs out


@dataclass(frozen=True)
class Check:
    record: StudyRecord  # as it is stored
    stored: TrialRecord  # the winner, with the medians of the study's readings
    is_confirmed: bool
    tolerance: float
    changes: dict[str, tuple[str, str | None]]  # each version that differs, as it was and as it is; None if it is gone
    finding: Finding

    @property
    def today(self) -> TrialRecord | None:
        """The winner with today's medians. None unless its speed could be measured."""
        timed = [run for run in self.finding.runs if run.objective]
        return with_medians(timed[-1], timed) if self.finding.speed else None

    @property
    def warnings(self) -> list[str]:
        found = list(self.finding.warnings)
        if not self.is_confirmed:
            found.append("the winner is unconfirmed: its stored figure is a single reading, and may have been lucky")
        if self.stored.disturbed:
            found.append("the stored figures were disturbed and are likely too slow, so a loss may go unseen")
        if self.today and (unchecked := unchecked_limits(self.record, self.today)):
            found.append(f"these limits went unchecked, because no run reported their figures: {', '.join(unchecked)}")
        return found

    def as_json(self) -> dict[str, Any]:
        finding, speed, today = self.finding, self.finding.speed, self.today
        return {
            "name": self.record.name,
            "trial": self.stored.number,
            "verdict": finding.verdict.value,
            "regressed": None if finding.verdict == Verdict.DISTURBED else finding.verdict == Verdict.REGRESSED,
            **{key: speed and getattr(speed, key) for key in ("ratio", "low", "high")},
            "tolerance": self.tolerance,
            "unit": self.record.unit,
            "throughput": today and today.throughput,
            "stored_throughput": self.stored.throughput,
            "reasons": list(finding.reasons),
            "changes": [{"what": what, "was": was, "now": now} for what, (was, now) in self.changes.items()],
            "warnings": self.warnings,
            "runs": list(map(trial_json, finding.runs)),
        }


def check(
    name: str,
    observer: Observer,
    *,
    tolerance: str,
    model: str | None = None,
    ray_address: str | None = None,
    storage: str | None = None,
) -> Check:
    """Raises InputError if the study cannot be checked here, and TunerError if the check itself fails."""
    allowed, home = _parse_tolerance(tolerance), Home.find()
    interference_limit()  # a bad setting is refused before anything is built
    database = Database(home, storage)
    result = StudyResult.of(database.open(name))
    if not (best := result.best):
        raise InputError(f"{name} has no winner to check; `tuner show {name}` says why")
    is_confirmed = result.is_confirmed(best)
    with ExitStack() as on_exit:
        where = Where(ray_address or result.record.ray_address, on_exit)
        problem = _as_of_today(result.record, best, where, model)
        where.check(problem.record, home)
        with suppress(OSError):
            home.log(problem.record.id, CHECK_LOG).unlink()
        site: Site = (
            ClusterSite(problem, where.cluster, observer.note)
            if where.cluster
            else LocalSite(problem, on_exit, observer.activity)
        )
        bench, workers = Bench(problem, home), on_exit.enter_context(Dispatcher[TrialRecord](site, observer.activity))

        def measure(turn: int) -> TrialRecord:
            # A served run uses the method that gave the stored figure: a confirmation, or else a trial's search.
            repeat = Repeat(turn, best.capacity) if is_confirmed else Repeat()
            blank = TrialRecord(number=-1, config=best.config)  # so that the stored winner can be its reference
            workers.submit(Trial(bench, blank, (), f"reading {turn}", CHECK_LOG, repeat).run())
            run = next(with_comparisons(workers.next_result(), result.trials, problem.record))
            _refuse_if_not_the_configs_fault(run, result.record, problem.record)
            observer.trial_ended(run := run.updated(number=best.number))
            return run

        finding = examine(measure, reference := reference_of(result), allowed)
    keep_within_limit(home, database)
    stored = with_medians(best, reference.runs)
    return Check(result.record, stored, is_confirmed, allowed, _changes(result.record, problem.record), finding)


def _parse_tolerance(text: str) -> float:
    try:
        tolerance = parse_percentage(text)
    except ValueError as error:
        raise InputError(f"the tolerance {error}") from error
    if tolerance >= 1:
        raise InputError(f"the tolerance is the share of its speed that the winner may lose, so {text} is too large")
    return tolerance


def _as_of_today(then: StudyRecord, best: TrialRecord, where: Where, model: str | None) -> Problem:
    """The study with the toolchain, the scripts and the model as they are now, on the same kind of hardware."""
    problem = Problem.of(now := with_model(then, model))
    if not problem.backend.needs_model and not Path(then.folder).is_dir():
        raise InputError(f"cannot check {then.name}: its commands run in {then.folder}, which does not exist")
    hardware = Setup(replace(then.toolchain, versions={}), then.machine)
    setup = where.setup(now.definition, problem.backend, compile_only=False, like=hardware)
    if setup.toolchain.missing:
        raise InputError(f"cannot check {then.name}: {setup.toolchain.missing}")
    others = setup.changes_from(hardware, problem.device)
    if (found := len(setup.toolchain.devices)) < (needed := problem.devices_for(best.config)):
        others.append(f"the winner needs {needed} devices, and there are {found}")
    if others:
        raise InputError(f"cannot check {then.name} on other hardware than it was measured on: {'; '.join(others)}")
    backend = now.definition.backend.model_copy(update=problem.backend.options_for(setup.toolchain))
    definition = now.definition.model_copy(update={"backend": backend})
    return Problem.of(now.updated(definition=definition, toolchain=setup.toolchain, machine=setup.machine))


def _refuse_if_not_the_configs_fault(run: TrialRecord, then: StudyRecord, now: StudyRecord) -> None:
    memory = now.machine.memory_bytes
    if (run.reason or "").startswith(WORKER_LOST):
        raise TunerError(f"cannot check {then.name}: {run.reason}")
    if is_machines_fault(run):
        raise InputError(f"cannot check {then.name} here: {'; '.join(filter(None, [run.reason, run.advice]))}")
    if run.outcome == Outcome.HOST_OOM and memory < _SIMILAR_MEMORY * then.machine.memory_bytes:
        has, had = format_size(memory), format_size(then.machine.memory_bytes)
        raise InputError(f"cannot check {then.name} here: its {has} of RAM ran out, and the study had {had}")


def _changes(then: StudyRecord, now: StudyRecord) -> dict[str, tuple[str, str | None]]:
    before, after = (record.toolchain.target_details | record.toolchain.versions for record in (then, now))
    changes = {what: (was, after.get(what)) for what, was in before.items() if after.get(what) != was}
    if then.model and now.model and now.model.differs_from(then.model):
        was, is_now = (f"{m.location}@{m.revision or m.fingerprint[:16]}" for m in (then.model, now.model))
        changes["the model"] = (was, is_now if is_now != was else "the same weights with another config.json")
    return changes
