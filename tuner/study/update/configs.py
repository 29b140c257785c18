"""The configs of a study's trials under a new space: how they are spelt, and which of them it rules out."""

from collections.abc import Sequence
from typing import Any

from search_spaces.knobs import Config, as_text, config_key
from search_spaces.space import Space
from storage.trials import Trial
from tuner.study.problem import Problem
from tuner.study.screen import Screen


def with_baseline(trials: Sequence[Trial], baseline: Config) -> tuple[list[Trial], int]:
    """The trials, with one more if none has the baseline's config; and the number of the one that has it."""
    key = config_key(baseline)
    number = next((trial.number for trial in trials if config_key(trial.config) == key), len(trials))
    added = [Trial(number=number, config=dict(baseline))] if 0 < len(trials) == number else []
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


def why_excluded(then: Problem, now: Problem, screen: Screen, trial: Trial) -> str:
    """Empty if the trial stays. A config inside the space that has no result is left to the screen, as a new one is."""
    has_result = any(each.is_result for each in trial.measurements)
    objections = screen.objections(in_terms_of(now.space, trial.config)) if has_result else []
    return _why_outside(then, now, trial) or "; ".join(objections)


def _why_outside(then: Problem, now: Problem, trial: Trial) -> str | None:
    if trial.number == now.record.baseline_trial:
        return None
    names = _outside(now.space, trial.config)
    was_excluded = then.record.updates and trial.number in then.record.updates[-1].excluded
    if not was_excluded and trial.number != then.record.baseline_trial:
        # It lay inside the old space, so any misfit with that comes from the defaults of another release.
        names = [name for name in names if name not in _outside(then.space, trial.config)]
    if not names:
        return None
    if names[0] not in trial.config:
        return f"it was run without {names[0]}, which the space now sets"
    return f"{names[0]}={as_text(trial.config[names[0]])} is outside the space"


def _outside(space: Space, config: Config) -> list[str]:
    """The knobs, flags and variables to which the space cannot give the config's values."""
    nearest = space.complete(space.choice_like(config))
    names = dict.fromkeys([*config, *space.dimensions])
    return [name for name in names if as_text(nearest.get(name)) != as_text(config.get(name))]
