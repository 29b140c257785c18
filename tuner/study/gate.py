"""What was not checked does not win. Holds each trial to its reference, and to every limit that needs a figure."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, as_text
from search_spaces.metrics import DIFFERENCE, EACH_TOKEN, LIMITED, QUALITY
from storage.records import TrialRecord
from tuner.study.judge import has_no_finite_perplexity, judge_run
from tuner.study.problem import Problem

_FAR_OFF = 100.0  # stands for infinity, which JSON lacks


@dataclass(frozen=True)
class Gate:
    problem: Problem
    also_needed: Collection[str] = ()  # limits that need a figure, besides those that the study's own rules name

    def after(self, ended: TrialRecord, trials: Sequence[TrialRecord]) -> Iterator[TrialRecord]:
        """The trial that has just ended, and then the others whose verdict changes because it is their reference."""
        now = [ended if trial.number == ended.number else trial for trial in trials]
        yield self.judged(ended, now)
        if ended.outputs or self.reference_perplexity(now) != self.reference_perplexity(trials):
            yield from (trial for trial in self.changed(now) if trial.number != ended.number)

    def changed(self, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        """The trials whose stored verdict no longer holds, each with its new one."""
        reference = self.reference_perplexity(trials)
        return [new for trial in trials if (new := self._judged(trial, trials, reference)) != trial]

    def judged(self, trial: TrialRecord, trials: Sequence[TrialRecord]) -> TrialRecord:
        return self._judged(trial, trials, self.reference_perplexity(trials))

    def reference_perplexity(self, trials: Sequence[TrialRecord]) -> float | None:
        """The unquantized model's, for backends whose runs report their own. None while it is not known."""
        record = self.problem.record
        if given := record.definition.quality.reference_perplexity:
            return given
        scores = {t.number: t.perplexity for t in trials if t.perplexity and not self.lossy_settings(t.config)}
        if of_the_baseline := scores.get(0) or scores.get(record.baseline_trial):
            return of_the_baseline
        # Any of the user's own knobs may cost quality, so no other config can stand in for a sound baseline.
        may_stand_in = self._knows_its_knobs or self.lossy_settings(record.baseline)
        return min(scores.values(), default=None) if may_stand_in else None

    def awaits_reference(self, trials: Sequence[TrialRecord]) -> bool:
        """Whether a lossy config already waits for an unquantized one to be scored."""
        record = self.problem.record
        if record.definition.limits.perplexity_increase is None or record.compile_only:
            return False
        baseline_waits = self.lossy_settings(record.baseline) and self.problem.backend.served_quality_key(
            record.baseline
        )
        is_waiting = baseline_waits or any(QUALITY.name in trial.unchecked for trial in trials)
        return bool(is_waiting) and self.reference_perplexity(trials) is None

    def lossy_settings(self, config: Config) -> list[str]:
        names = self.problem.backend.lossy_settings(config)
        return names if self._knows_its_knobs else [name for name in names if not self._is_the_models(name, config)]

    def describe_losses(self, config: Config) -> str:
        return ", ".join(f"{name}={as_text(config[name])}" for name in self.lossy_settings(config))

    @property
    def reference_name(self) -> str:
        record = self.problem.record
        if not self._knows_its_knobs and not record.definition.quality.reference_perplexity:
            return "the first baseline" if record.baseline_trial else "the baseline"
        is_published_quantized = record.model and "quantization_config" in record.model.config
        return "the checkpoint as published, which is quantized" if is_published_quantized else "the unquantized model"

    def _unchecked_limits(self, trial: TrialRecord, reference: float | None) -> list[str]:
        """The limits that the trial must be shown to keep, and for which it has no figure."""
        record, limits = self.problem.record, self.problem.definition.limits
        needed = {*record.stated_limits, *limits.model_dump(exclude_defaults=True)}
        if trial.outputs:  # they are compared instead of a perplexity, and a reference needs no comparison
            needed = needed | {DIFFERENCE.name} if self.lossy_settings(trial.config) else needed - {DIFFERENCE.name}
        elif self._needs_a_score(trial, reference):
            needed.add(QUALITY.name)
        elif self._knows_its_knobs:  # it is the unquantized model
            needed.discard(QUALITY.name)
        if self._knows_its_knobs and all(each.output_tokens == 1 for each in record.definition.workload.requests):
            needed.discard(EACH_TOKEN.name)
        missing = {*needed, *self.also_needed} - trial.constraints.keys()
        if "memory" in missing and record.screening and self.problem.backend.memory_profile(trial.config):
            missing.remove("memory")  # an accelerator's server may show no peak, and the screen has predicted it
        return [name for name in LIMITED if name in missing and getattr(limits, name) is not None]

    @property
    def _knows_its_knobs(self) -> bool:
        """False for a backend that runs the user's own program, whose knobs may mean anything."""
        return self.problem.backend.needs_model

    def _is_the_models(self, name: str, config: Config) -> bool:
        """Where the user's program has its model only in quantized forms, the baseline's form is the reference."""
        backend, values = self.problem.backend, self.problem.space.dimensions.get(name, ())
        is_always_lossy = all(name in backend.lossy_settings({**config, name: value}) for value in values)
        return is_always_lossy and config[name] == self.problem.record.baseline.get(name)

    def _needs_a_score(self, trial: TrialRecord, reference: float | None) -> bool:
        backend, record = self.problem.backend, self.problem.record
        if self.lossy_settings(trial.config) or trial.perplexity:
            return True
        if not self._knows_its_knobs:
            return reference is not None
        # Other kernels or activations than the baseline's may overflow, so a score that failed is not excused.
        key = backend.served_quality_key(trial.config) if record.quality_windows else None
        return key is not None and key != backend.served_quality_key(record.baseline)

    def _judged(self, trial: TrialRecord, trials: Sequence[TrialRecord], reference: float | None) -> TrialRecord:
        has_verdict = trial.is_whole and trial.outcome in (Outcome.OK, Outcome.OVER_LIMIT)
        if not has_verdict or has_no_finite_perplexity(trial):
            return trial
        trial = judge_run(self._with_difference(_with_increase(trial, reference), trials), self.problem.record)
        unchecked = self._unchecked_limits(trial, reference)
        if not unchecked or trial.outcome != Outcome.OK:
            return trial
        return trial.updated(
            outcome=Outcome.OVER_LIMIT,
            reason="; ".join(self._why_unchecked(trial, name) for name in unchecked),
            constraints=trial.constraints | dict.fromkeys(unchecked, 1.0),
            unchecked=unchecked,
        )

    def _why_unchecked(self, trial: TrialRecord, limit: str) -> str:
        if limit == DIFFERENCE.name and trial.outputs:
            why = "no config without its lossy settings has run on the same shapes"
        elif limit != QUALITY.name:
            why = "the run gave no figure for it"
        elif not trial.perplexity:
            why = "the run gave no perplexity"
        else:
            why = f"there is no score of {self.reference_name} to compare it with"
        losses = self.describe_losses(trial.config) if limit in (QUALITY.name, DIFFERENCE.name) else ""
        return f"{limit} could not be checked{f' for {losses}' if losses else ''}: {why}"

    def _with_difference(self, trial: TrialRecord, trials: Sequence[TrialRecord]) -> TrialRecord:
        """Trials had the same inputs if their outputs have a name in common. The first sound one is the reference."""
        if not trial.outputs or trial.output_difference is not None:
            return trial
        for other in trials:
            is_alike = other.number != trial.number and other.is_whole and other.outputs.keys() & trial.outputs.keys()
            if is_alike and other.output_difference is None and not self.lossy_settings(other.config):
                return trial.updated(output_difference=_difference(trial.outputs, other.outputs))
        return trial


def _with_increase(trial: TrialRecord, reference: float | None) -> TrialRecord:
    has_its_own_reference = trial.quality_seconds is not None and trial.perplexity_increase is not None
    if not trial.perplexity or has_its_own_reference:
        return trial
    return trial.updated(perplexity_increase=trial.perplexity / reference - 1 if reference else None)


def _difference(outputs: Mapping[str, Sequence[float]], reference: Mapping[str, Sequence[float]]) -> float:
    """The largest difference of any output, as a fraction of its reference's magnitude."""
    worst = 0.0
    for name, expected in reference.items():
        if len(found := outputs.get(name, ())) != len(expected):
            return _FAR_OFF
        if distance := math.dist(found, expected):
            worst = max(worst, distance / max(math.hypot(*expected), distance / _FAR_OFF))
    return worst
