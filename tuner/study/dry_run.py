"""How large a study's space is, and how much of it the rules and the screen leave."""

import random
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from search_spaces.knobs import Config, KnobValue
from search_spaces.space import Space
from storage.records import StudyRecord
from tuner.study.learning import stored_calibration
from tuner.study.preflight import why_unscreened
from tuner.study.problem import Problem
from tuner.study.screen import Screen

_COUNTED_EXACTLY, _SAMPLE = 10_000, 4_000  # a space with more combinations than the first is judged by a sample
_ENOUGH_DRAWS = 100  # how often a sample must draw a value, and refuse it, before the value is called ruled out
STAGES = ("distinct", "within_rules", "legal", "left")  # each stage keeps some of the configs of the one before


@dataclass(frozen=True)
class DryRun:
    record: StudyRecord
    space: Space
    looked_at: int
    passed: Counter[str]  # how many of the combinations that were looked at passed each stage
    broken_rules: Counter[str]  # how many each rule refused
    illegal: Counter[str]  # how many were refused for each reason
    leanest: Config | None  # the smallest of the configs that were refused as too big
    never_left: dict[str, list[KnobValue]]  # the values that only refused configs have
    baseline_refusal: str | None
    unscreened: str | None  # why memory was not checked, if it was not
    shortened_context: str | None  # a sentence, if the baseline takes shorter requests than the model could

    @property
    def is_exact(self) -> bool:
        return self.looked_at == self.space.size

    def count(self, stage: str) -> int:
        """How many configs of the whole space pass a stage. It is an estimate if the space was sampled."""
        return self.passed[stage] * self.space.size // self.looked_at

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.record.name,
            "backend": self.record.backend,
            "combinations": self.space.size,
            "sample": None if self.is_exact else self.looked_at,
            **{stage: self.count(stage) for stage in STAGES},
            "origin": self.record.origin and self.record.origin.as_json(),
            "never_left": self.never_left,
            "unscreened": self.unscreened,
            "shortened_context": self.shortened_context,
            "limit_bytes": self.record.memory_limit,
            "baseline": {"config": self.record.baseline, "reason": self.baseline_refusal},
        }


def dry_run(record: StudyRecord, storage: str | None = None) -> DryRun:
    problem = Problem.of(record)
    space, screen = problem.space, Screen(_as_if_equipped(problem))
    screen.calibrate(stored_calibration(problem.backend, storage))
    passed, broken_rules, illegal = Counter[str](), Counter[str](), Counter[str]()
    too_big: list[tuple[float, Config]] = []
    left = {name: Counter[KnobValue]() for name in space.varying}
    refused = {name: Counter[KnobValue]() for name in space.varying}
    for choice in _choices(space, record.definition.seed):
        config = space.complete(choice)
        if _repeats_another(space, choice, config):
            continue
        passed["distinct"] += 1
        outcome = refused
        if rule := space.broken_rule(config):
            broken_rules[rule] += 1
        elif (refusal := screen.refusal(config)) is None:
            outcome = left
            passed.update(within_rules=1, legal=1, left=1)
        elif "legal" in refusal.constraints:
            passed.update(within_rules=1)
            illegal[refusal.reason] += 1
        else:
            passed.update(within_rules=1, legal=1)
            too_big.append((refusal.constraints["memory"], config))
        for name, values in outcome.items():
            values[config[name]] += 1
    looked_at, enough = (space.size, 1) if space.size <= _COUNTED_EXACTLY else (_SAMPLE, _ENOUGH_DRAWS)
    lost = {n: [v for v in space.dimensions[n] if refused[n][v] >= enough and not left[n][v]] for n in space.varying}
    never_left = {name: values for name, values in lost.items() if values}
    baseline = screen.refusal(record.baseline)
    return DryRun(
        record=record,
        space=space,
        looked_at=looked_at,
        passed=passed,
        broken_rules=broken_rules,
        illegal=illegal,
        leanest=min(too_big, key=lambda each: each[0])[1] if too_big else None,
        never_left=never_left,
        baseline_refusal=baseline.reason if baseline else None,
        unscreened=why_unscreened(problem),
        shortened_context=problem.backend.shortened_context(record.baseline),
    )


def _as_if_equipped(problem: Problem) -> Problem:
    """Assumes that the devices and the toolchain are there, so that a study can be planned on any machine."""
    record, found = problem.record, problem.toolchain
    if found.missing:
        record = record.updated(toolchain=replace(found, devices=[str(n) for n in range(problem.device.count)]))
        record = record.updated(machine=replace(record.machine, memory_bytes=sys.maxsize))
    if problem.backend.needs_model and not record.quality_windows:
        record = record.updated(quality_windows=[[0, 1]], prose=[0, 1])  # only a run needs the tokenizer
    if found.missing and not found.versions and not problem.backend.always_served:
        # Only the toolchain can say whether a build's quality can be measured, so assume that it can.
        limits = record.definition.limits.model_copy(update={"perplexity_increase": None})
        record = record.updated(definition=record.definition.model_copy(update={"limits": limits}))
    return replace(problem, record=record)


def _choices(space: Space, seed: int) -> Iterable[Config]:
    if space.size <= _COUNTED_EXACTLY:
        return space.choices()
    generator = random.Random(seed)
    return (space.random_choice(generator) for _ in range(_SAMPLE))


def _repeats_another(space: Space, choice: Config, config: Config) -> bool:
    """Choices that differ only in inactive knobs count once, as the choice with those knobs' first values."""
    inactive = (knob.name for knob in space.knobs if knob.name in choice and not knob.active(config))
    return any(choice[name] != space.dimensions[name][0] for name in inactive)
