"""Judges a study's trials anew under its new definition. A result that does not hold is shelved, and not lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, as_text, config_key
from search_spaces.space import Space
from search_spaces.units import format_rate
from storage.records import Reading, Terms, TrialRecord
from tuner.study.problem import Problem
from tuner.study.quality.gate import Gate
from tuner.study.quality.perplexity import PerplexityCheck
from tuner.study.screen import Screen
from tuner.study.update.readings import judged_anew, most_it_can_reach, terms_of, without_speed

_NO_RESULT = (Outcome.RUNNING, Outcome.ENVIRONMENT)


def with_baseline(trials: Sequence[TrialRecord], baseline: Config) -> tuple[list[TrialRecord], int]:
    """The trials, with one more if none has the baseline's config; and the number of the one that has it."""
    key = config_key(baseline)
    number = next((trial.number for trial in trials if config_key(trial.config) == key), len(trials))
    added = [TrialRecord(number=number, config=dict(baseline))] if 0 < len(trials) == number else []
    return [*trials, *added], number


def with_gained_knobs(then: Problem, now: Problem, config: Config) -> dict[str, Any]:
    """Adds the knobs that the backend gained after the study began, and that it now uses. They had their defaults."""
    gained = {knob.name for knob in then.backend.knobs()} - {knob.name for knob in then.space.knobs}
    return {knob.name: knob.default_in(config) for knob in now.space.knobs if knob.name in gained} | dict(config)


def in_terms_of(space: Space, config: Config) -> dict[str, Any]:
    """The same config, in which just those flags and variables are null that the space has and it does not set."""
    knobs = {knob.name for knob in space.knobs}
    nullable = (name for name, values in space.dimensions.items() if isinstance(values, tuple) and None in values)
    unset = dict.fromkeys([*nullable, *(name for name in space.dimensions if name not in knobs)])
    kept = {name: value for name, value in config.items() if value is not None or name in knobs or name in unset}
    return kept | {name: None for name in unset if name not in kept}


@dataclass(frozen=True)
class Rejudging:
    then: Problem
    now: Problem
    screen: Screen  # of the new study

    def trials(self, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        reference = PerplexityCheck(self.now, trials).reference
        judged = [self._judged(trial, reference) for trial in trials]
        for trial in Gate(self.now).changed(judged):
            judged[trial.number] = trial
        self.screen.learn(judged)
        return [self._screened(self._beside_its_twin(trial, judged)) for trial in judged]

    def _judged(self, trial: TrialRecord, reference: float | None) -> TrialRecord:
        readings, config = trial.shelved, in_terms_of(self.now.space, trial.config)
        if trial.outcome not in _NO_RESULT and (trial.outcome != Outcome.SCREENED or trial.binary):
            readings = _shelving(trial, self.then)
        readings = [_scored_against(reference, reading) for reading in readings]
        # A config inside the space that has no result is left to the screen, as in a new study.
        if reason := self._why_outside(trial) or "; ".join(self.screen.objections(config) if readings else ()):
            return _set_aside(trial, "excluded", reason, readings, constraints={"legal": 1.0})
        terms = terms_of(self.now, config)
        for reading in readings:
            if judged := judged_anew(reading, terms, self.now):
                # A reading from other terms stays on the shelf too, for an update that returns to them.
                shelved = [each for each in readings if each is not reading or each.terms != terms]
                return judged.updated(config=config, shelved=shelved)
        if readings:
            return self._without_a_result(readings, terms).updated(config=config)
        if trial.outcome == Outcome.ENVIRONMENT:  # every resume tries it again
            return trial.updated(config=config)
        return _set_aside(trial.updated(config=config), "due", "it has yet to be measured", [])

    def _without_a_result(self, readings: list[Reading], terms: Terms) -> TrialRecord:
        left = without_speed(readings[0], terms, self.now.record)
        if left.outcome == Outcome.OVER_LIMIT:
            was_timed = readings[0].trial.is_whole or readings[0].trial.objective_bound
            return left.updated(shelved=readings if was_timed else readings[1:])
        reason = "it has yet to be measured under the new limits"
        if bound := min(filter(None, (most_it_can_reach(reading, terms) for reading in readings)), default=None):
            reached = f"{format_rate(bound)} {self.now.record.unit}"
            reason = f"it reached {reached} under looser limits, and is measured again only if that could win"
        return _set_aside(left, "due", reason, readings, objective_bound=bound)

    def _why_outside(self, trial: TrialRecord) -> str | None:
        if trial.number == self.now.record.baseline_trial:
            return None
        names = _outside(self.now.space, trial.config)
        if trial.set_aside != "excluded" and trial.number != self.then.record.baseline_trial:
            # It lay inside the old space, so any misfit with that comes from the defaults of another release.
            names = [name for name in names if name not in _outside(self.then.space, trial.config)]
        if not names:
            return None
        if names[0] not in trial.config:
            return f"it was run without {names[0]}, which the space now sets"
        return f"{names[0]}={as_text(trial.config[names[0]])} is outside the space"

    def _beside_its_twin(self, trial: TrialRecord, trials: Sequence[TrialRecord]) -> TrialRecord:
        """A trial that built another's binary shares its verdict, or takes its place if that one is set aside."""
        if trial.outcome != Outcome.SCREENED or not trial.binary:
            return trial
        if twin := next((other for other in trials if other.binary == trial.binary and other.has_run), None):
            return trial.updated(constraints=twin.constraints)
        due = (t for t in trials if t.set_aside == "due" and any(r.trial.binary == trial.binary for r in t.shelved))
        bound = next((twin.objective_bound for twin in due), None)
        reason = "the trial that built the same binary is set aside, so this one has yet to be measured"
        return _set_aside(trial, "due", reason, _shelving(trial, self.now), objective_bound=bound)

    def _screened(self, trial: TrialRecord) -> TrialRecord:
        """A prediction decides only about a config that has no measurement."""
        is_open = trial.set_aside == "due" or trial.outcome == Outcome.COMPILED
        if not is_open or not (refusal := self.screen.refusal(trial.config)):
            return trial
        verdict = {"outcome": Outcome.SCREENED, "reason": refusal.reason, "constraints": refusal.constraints}
        shelved = _shelving(trial, self.now) if trial.outcome == Outcome.COMPILED else trial.shelved
        return trial.updated(**verdict, set_aside=None, objective_bound=None, shelved=shelved)


def _scored_against(reference: float | None, reading: Reading) -> Reading:
    """The baseline may have reported its perplexity only after this reading was shelved."""
    if not reference or not (trial := reading.trial).perplexity or trial.quality_seconds is not None:
        return reading
    return reading.model_copy(update={"trial": trial.updated(perplexity_increase=trial.perplexity / reference - 1)})


def _shelving(trial: TrialRecord, problem: Problem) -> list[Reading]:
    """All of a trial's readings, starting with the one in use."""
    return [Reading(trial=trial.updated(shelved=[]), terms=terms_of(problem, trial.config)), *trial.shelved]


def _set_aside(trial: TrialRecord, why: str, reason: str, readings: list[Reading], **fields: object) -> TrialRecord:
    """The trial keeps its figures for the reader, but no longer counts as a run or as a failure."""
    cleared: dict[str, Any] = {
        "advice": None,
        "blame": None,
        "constraints": {},
        "unchecked": [],
        "binary": None,
        "failed_artifact": None,
        "disturbed": False,
    }
    return trial.updated(**cleared | fields, outcome=Outcome.SCREENED, set_aside=why, reason=reason, shelved=readings)


def _outside(space: Space, config: Config) -> list[str]:
    """The knobs, flags and variables to which the space cannot give the config's values."""
    nearest = space.complete(space.choice_like(config))
    names = dict.fromkeys([*config, *space.dimensions])
    return [name for name in names if as_text(nearest.get(name)) != as_text(config.get(name))]
