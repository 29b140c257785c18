"""Refuses a config before anything is spent on it."""

import math
import random
from collections.abc import Iterable

from search_spaces.errors import InputError
from search_spaces.knobs import Config, config_key
from search_spaces.memory.estimate import Calibration, Estimate, Fit, estimate
from search_spaces.units import format_size
from storage.artifact_cache import ArtifactCache
from storage.trials import Refusal
from tuner.study.judged import JudgedTrial
from tuner.study.learning import memory_profile
from tuner.study.limits import memory_excess, memory_limit_text
from tuner.study.problem import Problem, build_steps
from tuner.study.quality.perplexity import why_unscorable
from tuner.study.speculation import why_unmeasurable

_DESCENTS = 4


class Screen:
    def __init__(self, problem: Problem, only_from: ArtifactCache | None = None) -> None:
        """With `only_from`, a config is refused unless that cache already holds its build."""
        self._problem, self.only_from = problem, only_from
        self._calibration = Calibration()
        self._estimates: dict[str, Estimate | None] = {}
        self._failed_builds: dict[str, JudgedTrial] = {}
        self._attached = len(problem.toolchain.devices)
        self._host_bytes = problem.record.machine.memory_bytes

    def learn(self, trials: Iterable[JudgedTrial]) -> None:
        self._failed_builds |= {entry: trial for trial in trials if (entry := trial.build.failed_artifact)}

    def calibrate(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._estimates.clear()

    def estimate(self, config: Config) -> Estimate | None:
        if (key := config_key(config)) not in self._estimates:
            profile, limit = memory_profile(self._problem.backend, config), self._problem.record.run_memory_limit
            self._estimates[key] = estimate(profile, limit, self._calibration, config) if profile else None
        return self._estimates[key]

    def refusal(self, config: Config) -> Refusal | None:
        if reasons := self.objections(config):
            return Refusal(reason="; ".join(reasons), constraints={"legal": 1.0})
        fit = self.estimate(config) if self._problem.record.screening else None
        if fit and fit.fit == Fit.TOO_BIG:
            needs = f"needs {format_size(fit.peak.likely)} (at least {format_size(fit.peak.low)})"
            size = memory_excess(fit.peak.likely, self._problem.record)
            limit = memory_limit_text(self._problem.record)
            return Refusal(reason=f"{needs}, and the memory limit is {limit}", constraints={"memory": size})
        if (needed := fit.profile.host_cache_bytes if fit else 0) > self._host_bytes:
            reason = (
                f"its cache needs {format_size(needed)} of the host's memory, which has {format_size(self._host_bytes)}"
            )
            return Refusal(reason=reason, constraints={"legal": 1.0})
        if not self.is_built(config):
            return Refusal(reason="it has not been compiled", constraints={"legal": 1.0})
        for entry in build_steps(self._problem, config) if self._failed_builds else ():
            if earlier := self._failed_builds.get(entry):
                return Refusal(reason=f"the same build failed in trial {earlier.number}", constraints={"failure": 1.0})
        return None

    def objections(self, config: Config) -> list[str]:
        """What rules the config out whatever a run of it would show."""
        return self.broken_rules(config) or self._why_illegal(config)

    def broken_rules(self, config: Config) -> list[str]:
        try:
            rule = self._problem.space.broken_rule(config)
        except InputError:  # a baseline may leave out a flag that a rule calculates with
            return []
        return [f"it breaks the rule {rule}"] if rule else []

    def is_built(self, config: Config) -> bool:
        """True unless `--no-compile` is set and an artifact is missing."""
        if not (cache := self.only_from):
            return True
        return all(cache.find(e) for e, step in build_steps(self._problem, config).items() if step.kind == "compile")

    def _why_illegal(self, config: Config) -> list[str]:
        problem, record = self._problem, self._problem.record
        reasons, needed = problem.backend.why_illegal(config), problem.devices_for(config)
        available = problem.device.count if record.compile_only else min(problem.device.count, self._attached)
        if needed > available:
            reasons.append(f"needs {needed} devices, and the study has {available}")
        reasons += why_unmeasurable(record, problem.backend, config)
        return [*reasons, *filter(None, [why_unscorable(problem, config)])]

    def smallest_config(self) -> Config:
        """The legal config that needs the least memory, as far as a few descents find."""
        space, generator = self._problem.space, random.Random(0)

        def size(choice: Config) -> float:
            config = space.complete(choice)
            if space.broken_rule(config) or self._problem.backend.why_illegal(config):
                return math.inf
            fit = self.estimate(config)
            return fit.peak.likely if fit else 0

        starts = (space.random_choice(generator) for _ in range(_DESCENTS))
        return space.complete(min((space.descend(start, size) for start in starts), key=size))
