"""What running out of memory teaches: that larger configs are hopeless, or that something else is wrong."""

import math
from collections.abc import Iterator, Sequence

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, config_key, variables
from tuner.search.proposal.facts import Facts
from tuner.study.failures import has_failed
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem

_FOLLOW_UPS = 4  # how often one config is retried with another variable or allocator


class OutOfMemory:
    def __init__(self, trials: Sequence[JudgedTrial], problem: Problem, facts: Facts) -> None:
        self._trials, self._facts = trials, facts
        self._space, self._limit_bytes = problem.space, problem.record.memory_limit
        full = [trial for trial in trials if trial.predicted_bytes and ran_out(trial)]
        fitted = [trial for trial in trials if trial.throughput and trial.constraints.get("memory", 0) <= 0]
        largest_fit = max(map(self._need, fitted), default=0) if full else 0
        self._at_capacity = {t.number: t for t in full if not self._should_fit(t) and self._need(t) > largest_fit}
        self._unexplained = [t for t in full if t.number not in self._at_capacity and has_failed(t)]
        self.ceiling_bytes = min(map(self._need, self._at_capacity.values()), default=None)

    def was_capacity(self, trial: JudgedTrial) -> bool:
        return trial.number in self._at_capacity

    def rules_out(self, config: Config) -> bool:
        return self.ceiling_bytes is not None and self._facts.need(config) > self.ceiling_bytes

    def follow_ups(self) -> Iterator[Config]:
        """Configs that should have fitted and did not, each with one variable or the allocator changed."""
        space = self._space
        remedies = [n for n in space.varying if "alloc" in n.lower() or n in variables({n: None}, space.knobs)]

        def family(config: Config) -> str:
            return config_key({name: value for name, value in config.items() if name not in remedies})

        for trial in self._unexplained[-_FOLLOW_UPS:] if remedies else ():
            choice = space.choice_like(trial.config)  # the baseline may lie outside the space
            own = family(space.complete(choice))
            attempts = [t for t in self._trials if t.outcome != Outcome.SCREENED and family(t.config) == own]
            if len(attempts) <= _FOLLOW_UPS and all(map(has_failed, attempts)):
                changes = [(name, value) for name in remedies for value in space.dimensions[name][:_FOLLOW_UPS]]
                for name, value in sorted(changes, key=self._failure_rate):
                    if value != choice[name]:
                        yield space.complete({**choice, name: value})

    def _failure_rate(self, setting: tuple[str, object]) -> float:
        outcomes = [has_failed(trial) for trial in self._trials if trial.config.get(setting[0]) == setting[1]]
        return (sum(outcomes) + 1) / (len(outcomes) + 2)

    def _need(self, trial: JudgedTrial) -> int:
        return self._facts.need(trial.config)

    def _should_fit(self, trial: JudgedTrial) -> bool:
        """Uses the prediction made before the run, because today's may have learned from this very failure."""
        profile = self._facts.profile(trial.config)
        doubt = profile.total.high / profile.total.likely if profile else math.inf
        return (trial.predicted_bytes or math.inf) * doubt <= self._limit_bytes


def ran_out(trial: JudgedTrial) -> bool:
    """On a CPU, a run is stopped at the limit."""
    stopped = trial.outcome == Outcome.OVER_LIMIT and trial.peak_is_lower_bound
    return trial.outcome == Outcome.DEVICE_OOM or (stopped and trial.constraints.get("memory", 0) > 0)
