"""Holds a config's perplexity to the unquantized model's."""

import functools
import math
from collections.abc import Mapping, Sequence

from search_spaces.knobs import Config
from search_spaces.metrics import DIVERGENCE, QUALITY
from search_spaces.model.files import TOKENIZER
from storage.trials import Measurement, Run
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem, Steps, build_steps, entry_of
from tuner.study.quality.check import QualityCheck, describe_losses, knows_its_knobs, lossy_settings


class PerplexityCheck(QualityCheck):
    """Some backends have a step for scoring. The runs of others report their own perplexity."""

    metric = QUALITY
    measures = "perplexity"
    without_reference = "give quality.reference_perplexity in the study file"

    def reference_steps(self) -> Steps:
        problem, windows = self.problem, self.problem.record.quality_windows
        step = problem.backend.reference_step(windows) if windows and not self._given else None
        return {entry_of(problem, step, problem.toolchain.versions): step} if step else {}

    def score_steps(self, config: Config) -> Steps:
        problem, windows = self.problem, self.problem.record.quality_windows
        if not (step := problem.backend.score_step(config, windows) if windows else None):
            return {}
        return {entry_of(problem, step, problem.toolchain.versions, *build_steps(problem, config)): step}

    def figure_from_steps(self, scores: Mapping[str, float]) -> float | None:
        unquantized = self._given or scores.get("reference")
        return scores["score"] / unquantized - 1 if unquantized else None

    @functools.cached_property
    def reference(self) -> float | None:
        """None while it is not known."""
        record = self.problem.record
        if self._given:
            return self._given
        scores = {trial.number: score for trial, run in self.possible_references() if (score := _perplexity(run))}
        if of_the_baseline := scores.get(0) or scores.get(record.baseline_trial):
            return of_the_baseline
        # Any of the user's own knobs may cost quality, so no other config stands in for a baseline that is not lossy.
        may_stand_in = knows_its_knobs(self.problem) or lossy_settings(self.problem, record.baseline)
        return min(scores.values(), default=None) if may_stand_in else None

    def figures(self, measurement: Measurement) -> dict[str, float]:
        """A step's figure goes before the one that the run reported."""
        score = _perplexity(measurement.run) if measurement.run and not _is_scored(measurement) else None
        return {QUALITY.name: score / self.reference - 1} if score and self.reference else {}

    def needs_figure(self, config: Config, measurement: Measurement, *, is_stated: bool) -> bool:
        backend, record = self.problem.backend, self.problem.record
        if measurement.report.outputs or _has_only_replies(self.problem, config):  # they are compared instead
            return is_stated
        if measurement.report.perplexity or lossy_settings(self.problem, config):
            return True
        if not knows_its_knobs(self.problem):
            return is_stated or self.reference is not None
        # Other kernels or activations than the baseline's may overflow, so a score that failed is not excused.
        key = backend.served_quality_key(config) if record.quality_windows else None
        return key is not None and key != backend.served_quality_key(record.baseline)

    def why_missing(self, measurement: Measurement) -> str:
        if not measurement.report.perplexity:
            return "the run gave no perplexity"
        return f"there is no score of {reference_name(self.problem)} to compare it with"

    @property
    def _given(self) -> float | None:
        return self.problem.definition.quality.reference_perplexity


def _perplexity(run: Run) -> float | None:
    return run.report.perplexity if math.isfinite(run.report.perplexity or 0) else None


def _is_scored(measurement: Measurement) -> bool:
    return bool(measurement.scores and QUALITY.name in measurement.scores.figures)


def has_perplexity(measurement: Measurement) -> bool:
    return _is_scored(measurement) or bool(measurement.report.perplexity)


def _can_be_scored(problem: Problem, config: Config) -> bool:
    backend = problem.backend
    return bool(backend.served_quality_key(config) or backend.score_step(config, problem.record.quality_windows))


def _has_only_replies(problem: Problem, config: Config) -> bool:
    """Whether the config's quality is judged by its replies, because no run of it can give a perplexity."""
    are_compared = problem.record.questions and problem.definition.limits.divergence is not None
    return bool(are_compared) and not (problem.record.quality_windows and _can_be_scored(problem, config))


def awaits_reference(problem: Problem, trials: Sequence[JudgedTrial]) -> bool:
    """Whether a lossy config already waits for an unquantized one to be scored."""
    baseline = problem.record.baseline
    baseline_waits = lossy_settings(problem, baseline) and problem.backend.served_quality_key(baseline)
    if any(DIVERGENCE.name in trial.unchecked and lossy_settings(problem, trial.config) for trial in trials):
        return not any(trial.agreement for trial in trials)
    is_waiting = baseline_waits or any(QUALITY.name in trial.unchecked for trial in trials)
    has_reference = problem.definition.quality.reference_perplexity or any(
        trial.perplexity_increase is not None for trial in trials
    )
    return _is_limited(problem) and bool(is_waiting) and not has_reference


def reference_name(problem: Problem) -> str:
    record = problem.record
    if not knows_its_knobs(problem) and not record.definition.quality.reference_perplexity:
        return "the first baseline" if record.baseline_trial else "the baseline"
    return unquantized_name(problem)


def unquantized_name(problem: Problem) -> str:
    model = problem.record.model
    is_published_quantized = model and "quantization_config" in model.config
    return "the checkpoint as published, which is quantized" if is_published_quantized else "the unquantized model"


def why_unscorable(problem: Problem, config: Config) -> str | None:
    """None unless the config is lossy, the study limits that, and no run of it could give a score."""
    backend, record = problem.backend, problem.record
    may_print_its_own = not knows_its_knobs(problem) and not record.traffic
    if not _is_limited(problem) or may_print_its_own or not (losses := describe_losses(problem, config)):
        return None
    if backend.needs_model and not record.quality_windows:
        why = f"the model has no {TOKENIZER} to score it with; add that file"
    elif _can_be_scored(problem, config) or _has_only_replies(problem, config):
        return None
    else:
        why = f"the {backend.name} backend cannot score it here; leave it out"
    return f"{losses} is lossy, and {why}, or lift the limit with `perplexity_increase: null`"


def _is_limited(problem: Problem) -> bool:
    return problem.definition.limits.perplexity_increase is not None and not problem.record.compile_only
