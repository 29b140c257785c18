"""What a study concludes from a trial. It is a pure function of the study and the stored measurements."""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

from compile_backends.base.outcome import Outcome
from search_spaces.units import format_rate
from storage.trials import Outdated, Purpose, Trial, Verdict
from tuner.study.judged import JudgedTrial, is_disturbed
from tuner.study.limits import judged_alone, speeds, within_limits
from tuner.study.problem import Problem
from tuner.study.quality.gate import Gate
from tuner.study.terms import EarlierTerms

_MEASURED = (Outcome.OK, Outcome.OVER_LIMIT, Outcome.CUT_SHORT)


class Judge:
    """`trials` are all of the study's. A verdict may depend on others, as references for quality or as twins."""

    def __init__(self, problem: Problem, trials: Sequence[Trial], also_needed: Collection[str] = ()) -> None:
        self._problem = problem
        self._study = problem.record
        self._trials = trials
        self.gate = Gate(problem, trials, also_needed)

    def verdict(self, trial: Trial) -> Verdict:
        verdict = self._own_verdict(trial)
        if verdict.outcome == Outcome.RUNNING and self._is_twin(trial, verdict):
            verdict = self._like_its_twin(trial, verdict)
        is_open = verdict.set_aside == "due" or verdict.outcome == Outcome.COMPILED
        if is_open and not self._is_current(trial) and (refusal := self._study.updates[-1].refused.get(trial.number)):
            return Verdict(
                outcome=Outcome.SCREENED,
                reason=refusal.reason,
                constraints=refusal.constraints,
                measurement=verdict.measurement,
                outdated=verdict.outdated or ("speed" if verdict.measurement in _results(trial) else None),
            )
        return verdict

    def of_measurement(
        self, trial: Trial, index: int, outdated: Outdated = None, replicas: int | None = None
    ) -> Verdict:
        """One measurement against the limits and the checks of quality."""
        measurement = trial.measurements[index]
        verdict = self._with_figures(trial, index, outdated, replicas)
        if verdict.outcome == Outcome.OK and measurement.run:
            return self.gate.unless_unchecked(trial.config, measurement, verdict)
        return verdict

    def repeat(self, trial: Trial, index: int) -> JudgedTrial:
        """A later run of a trial. Its quality counts only if it had an exam of its own."""
        if not trial.measurements[index].exam:
            return judged_alone(trial, index, self._study)
        return JudgedTrial.of(trial, self._with_figures(trial, index))

    def _with_figures(
        self, trial: Trial, index: int, outdated: Outdated = None, replicas: int | None = None
    ) -> Verdict:
        measurement = trial.measurements[index]
        derived = self.gate.figures(measurement) | speeds(None if outdated else measurement.run, replicas)
        return self.gate.with_objections(
            trial.config, measurement, within_limits(trial, index, self._study, derived, outdated)
        )

    def _own_verdict(self, trial: Trial) -> Verdict:
        latest = trial.latest_attempt
        if self._is_current(trial):
            if latest is None and any(each.is_abandoned for each in trial.measurements):
                return _set_aside(Verdict(), "due", "the budget of time ran out before it was measured")
            return Verdict() if latest is None else self.of_measurement(trial, latest)
        results = _results(trial)
        shown = results[0] if results else latest
        verdict = Verdict() if shown is None else self.of_measurement(trial, shown)
        if reason := self._study.updates[-1].excluded.get(trial.number):
            return _set_aside(verdict, "excluded", reason).updated(constraints={"legal": 1.0})
        if results:
            return self._after_update(trial, results)
        if verdict.outcome == Outcome.ENVIRONMENT:  # every resume tries it again
            return verdict
        return _set_aside(verdict, "due", "it has yet to be measured")

    def _is_current(self, trial: Trial) -> bool:
        """Whether no update has come since the trial was last attempted, or else since it was proposed."""
        updates = self._study.updates
        if (latest := trial.latest_attempt) is not None:
            return trial.measurements[latest].updates == len(updates)
        return not updates or (trial.number >= updates[-1].trials and trial.number != self._study.baseline_trial)

    def _after_update(self, trial: Trial, results: Sequence[int]) -> Verdict:
        """Rests on the newest result that still holds. Without one, the trial is due unless it is over a limit."""
        terms = [EarlierTerms(self._problem, trial, trial.measurements[index]) for index in results]
        for index, each in zip(results, terms, strict=True):
            if each.still_hold:
                verdict = self.of_measurement(trial, index, replicas=self._problem.replicas(trial.config))
                is_ruled_out = verdict.outcome in (Outcome.OVER_LIMIT, Outcome.CUT_SHORT) and not verdict.unchecked
                if is_ruled_out or not self.gate.lacks_result(trial, trial.measurements[index]):
                    return verdict
        left = self.of_measurement(trial, results[0], terms[0].outdated)
        if left.outcome == Outcome.OVER_LIMIT and not left.unchecked:
            return left
        reason = "it has yet to be measured under the new limits"
        looser = (index for index, each in zip(results, terms, strict=True) if each.were_no_stricter)
        reached = (within_limits(trial, i, self._study).value for i in looser if not is_disturbed(trial, i))
        if bound := min(filter(None, reached), default=None):
            speed = f"{format_rate(bound)} {self._study.unit}"
            reason = f"it reached {speed} under looser limits, and is measured again only if that could win"
        return _set_aside(left, "due", reason, bound)

    def _is_twin(self, trial: Trial, verdict: Verdict) -> bool:
        return verdict.measurement is not None and trial.measurements[verdict.measurement].twin is not None

    def _like_its_twin(self, trial: Trial, own: Verdict) -> Verdict:
        """A trial that built another's binary shares its figures, or takes its place if that one is set aside."""
        measurement = trial.measurements[own.measurement or 0]
        others = {t.number: self._own_verdict(t) for t in self._runs_by_binary[measurement.build.binary]}
        for number, twin in sorted(others.items(), key=lambda pair: pair[0] != measurement.twin):
            if twin.outcome in _MEASURED and not twin.outdated:
                return own.updated(
                    outcome=Outcome.SCREENED,
                    reason=f"it built the same binary as trial {number}",
                    constraints=twin.constraints,
                    figures={"objective_bound": twin.value} if twin.value else {},
                )
        bound = next((twin.value for twin in others.values() if twin.set_aside == "due"), None)
        reason = "the trial that built the same binary is set aside, so this one has yet to be measured"
        return _set_aside(own, "due", reason, bound)

    @functools.cached_property
    def _runs_by_binary(self) -> dict[str | None, list[Trial]]:
        found = defaultdict(list)
        for trial in self._trials:
            tried = (each for each in trial.measurements if each.is_result and each.twin is None)
            for binary in {each.build.binary for each in tried}:
                found[binary].append(trial)
        return found


def _results(trial: Trial) -> list[int]:
    """The measurements that a verdict may rest on, newest first. A build or a disturbed run counts until the next."""
    results = [index for index, each in reversed(list(enumerate(trial.measurements))) if each.is_result]

    def is_lasting(index: int) -> bool:
        return trial.measurements[index].purpose != Purpose.COMPILE and not is_disturbed(trial, index)

    return [*results[:1], *filter(is_lasting, results[1:])]


def _set_aside(verdict: Verdict, why: Literal["excluded", "due"], reason: str, bound: float | None = None) -> Verdict:
    figures = verdict.figures | ({"objective_bound": bound} if bound else {})
    cleared = Verdict(measurement=verdict.measurement, outdated=verdict.outdated, figures=figures)
    return cleared.updated(outcome=Outcome.SCREENED, set_aside=why, reason=reason)
