"""What trying a config would take from the budget."""

import statistics
from collections.abc import Collection, Container, Sequence

from search_spaces.study_file.definition import Budget
from tuner.study.judged import JudgedTrial

_BUILD_PER_RUN = 5  # how much longer a build is taken to last than a run, until one has been timed


class Costs:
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
