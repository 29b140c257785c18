"""A study as the sampler sees it: its trials as lessons, and all else that is known as hooks."""

import functools
import math
import statistics
from collections.abc import Collection, Container, Sequence

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config
from search_spaces.study_file.definition import Budget
from storage.records import WarmStart
from tuner.sampler.hooks import Hooks
from tuner.search.proposal.facts import Facts
from tuner.search.proposal.failed_quality import FailedQuality
from tuner.search.proposal.margins import Margins
from tuner.search.proposal.optuna_study import Lesson
from tuner.search.proposal.out_of_memory import OutOfMemory
from tuner.search.proposal.prior import StepPrior
from tuner.search.proposal.warm_start_hints import WarmStartHints
from tuner.search.time_budget import affordable_trials
from tuner.study.failures import dropped_values, has_failed
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem
from tuner.study.quality.check import lossy_settings
from tuner.study.quality.perplexity import awaits_reference
from tuner.study.screen import Screen

_BUILD_PER_RUN = 5  # how much longer a build is taken to last than a run, until one has been timed


class Guide:
    def __init__(self, problem: Problem, screen: Screen, cache: Container[str]) -> None:
        self._problem, self._space, self._screen, self._cache = problem, problem.space, screen, cache
        self.facts = Facts(problem)
        self.prior = StepPrior(problem, self.facts)
        self._margins = Margins(problem, self.facts)
        self.warm_start = WarmStartHints(problem, self.facts, problem.record.origin or WarmStart(""))
        self.learn([])

    def learn(self, trials: Sequence[JudgedTrial]) -> None:
        """Takes all the trials so far."""
        self.out_of_memory = OutOfMemory(trials, self._problem, self.facts)
        self._dropped = dropped_values(trials, self._space)
        self._costs = TrialCosts(trials, self._cache, self._problem.definition.budget)
        self._failed_quality = FailedQuality(trials, self._problem, self.facts)
        self._awaits_reference = awaits_reference(self._problem, trials)
        self._trials_left = affordable_trials(self._problem, trials)
        self._margins.learn(trials)
        self.warm_start.learn(trials)

    @functools.cached_property
    def hooks(self) -> Hooks:
        has_profile = self.facts.profile(self._problem.record.baseline) is not None
        return Hooks(
            complete=self._space.complete,
            legal=lambda config: not self._space.broken_rule(config) and not self._problem.backend.why_illegal(config),
            prior=self.prior.objective if has_profile else None,
            worth_trying=self.is_worth_trying,
            cost=lambda config: self._costs.seconds(self.facts.entries(config)),
            margins=self._margins.guessed,
            margin_errors=self._margins.errors(),
            trials_left=lambda: self._trials_left,
            earlier=self.warm_start.observations,
        )

    def has_dropped_value(self, config: Config) -> bool:
        return any(config.get(name) in values for name, values in self._dropped.items())

    def is_worth_trying(self, config: Config) -> bool:
        if self.has_dropped_value(config):
            return False
        if self._awaits_reference and lossy_settings(self._problem, config):  # it could only wait too
            return False
        if self._problem.record.screening and self.out_of_memory.rules_out(config):
            return False
        return not self._screen.refusal(config) and not self._failed_quality.rules_out(config)

    def lesson(self, trial: JudgedTrial) -> Lesson:
        """The trial in the terms of `FrugalSampler`: each limit's margin is a constraint, and a failure breaks all."""
        params, is_awaited = self._space.choice_like(trial.config), trial.outcome in (Outcome.RUNNING, Outcome.COMPILED)
        is_foreign = is_foreign_baseline(trial, self._problem)
        if is_awaited:
            return Lesson({} if is_foreign else params)
        value, was_capacity = trial.value, self.out_of_memory.was_capacity(trial)
        margins = self._margins.measured(trial, was_capacity)
        if has_failed(trial) and not was_capacity:
            margins["failure"] = math.inf
        was_refused = (
            trial.outcome == Outcome.SCREENED and not trial.build.binary
        )  # a duplicate binary has its twin's score
        if is_foreign or was_refused or not (value or max(margins.values(), default=0) > 0):
            return Lesson({}, value, trial.constraints)
        return Lesson(params, value, margins)


def is_foreign_baseline(trial: JudgedTrial, problem: Problem) -> bool:
    """What makes a baseline outside the space slow would be blamed on the values that it shares with the space."""
    space, config = problem.space, trial.config
    return trial.number == problem.record.baseline_trial and space.complete(space.choice_like(config)) != config


class TrialCosts:
    def __init__(self, trials: Sequence[JudgedTrial], cache: Container[str], budget: Budget) -> None:
        self._cache, self._built = cache, set[str]()
        seconds_per_step = []
        for trial in trials:
            if (new := set(trial.build.artifacts.values()) - self._built) and trial.build.cached is False:
                seconds_per_step.append(((trial.compile_seconds or 0) + (trial.quality_seconds or 0)) / len(new))
            self._built |= new
        self._run_seconds = statistics.median([trial.run_seconds for trial in trials if trial.run_seconds] or [1])
        self._step_seconds = statistics.median(seconds_per_step or [_BUILD_PER_RUN * self._run_seconds])
        # Where trials are counted, even one that builds nothing uses one up.
        self._turn_seconds = self._step_seconds / 2 if budget.trial_limit else 0

    def seconds(self, steps: Collection[str]) -> float:
        """The time to try a config that needs these cache entries."""
        missing = sum(entry not in self._built and entry not in self._cache for entry in steps)
        return self._turn_seconds + self._run_seconds + missing * self._step_seconds
