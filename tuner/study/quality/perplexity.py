"""Holds a config's perplexity to the unquantized model's."""

import functools

from search_spaces.knobs import Config
from search_spaces.metrics import QUALITY
from search_spaces.model.files import TOKENIZER
from storage.records import TrialRecord
from tuner.study.problem import Problem
from tuner.study.quality.check import QualityCheck
from tuner.study.quality.losses import describe_losses, knows_its_knobs, lossy_settings


class PerplexityCheck(QualityCheck):
    """A backend with a step for scoring has compared the trial already. Other runs report their own perplexity."""

    metric = QUALITY

    @functools.cached_property
    def reference(self) -> float | None:
        """None while it is not known."""
        record = self.problem.record
        if given := record.definition.quality.reference_perplexity:
            return given
        scores = {t.number: t.perplexity for t in self.trials if t.perplexity and not self.is_lossy(t)}
        if of_the_baseline := scores.get(0) or scores.get(record.baseline_trial):
            return of_the_baseline
        # Any of the user's own knobs may cost quality, so no other config stands in for a baseline that is not lossy.
        may_stand_in = knows_its_knobs(self.problem) or lossy_settings(self.problem, record.baseline)
        return min(scores.values(), default=None) if may_stand_in else None

    @property
    def awaits_reference(self) -> bool:
        """Whether a lossy config already waits for an unquantized one to be scored."""
        problem, baseline = self.problem, self.problem.record.baseline
        if not _is_limited(problem):
            return False
        baseline_waits = lossy_settings(problem, baseline) and problem.backend.served_quality_key(baseline)
        is_waiting = baseline_waits or any(QUALITY.name in trial.unchecked for trial in self.trials)
        return bool(is_waiting) and self.reference is None

    def compared(self, trial: TrialRecord) -> TrialRecord:
        is_compared_by_a_step = trial.quality_seconds is not None and trial.perplexity_increase is not None
        if not trial.perplexity or is_compared_by_a_step:
            return trial
        return trial.updated(perplexity_increase=trial.perplexity / self.reference - 1 if self.reference else None)

    def needs_figure(self, trial: TrialRecord, *, is_stated: bool) -> bool:
        backend, record = self.problem.backend, self.problem.record
        if trial.outputs:  # they are compared instead
            return is_stated
        if trial.perplexity or self.is_lossy(trial):
            return True
        if not knows_its_knobs(self.problem):
            return is_stated or self.reference is not None
        # Other kernels or activations than the baseline's may overflow, so a score that failed is not excused.
        key = backend.served_quality_key(trial.config) if record.quality_windows else None
        return key is not None and key != backend.served_quality_key(record.baseline)

    def why_missing(self, trial: TrialRecord) -> str:
        if not trial.perplexity:
            return "the run gave no perplexity"
        return f"there is no score of {reference_name(self.problem)} to compare it with"


def reference_name(problem: Problem) -> str:
    record = problem.record
    if not knows_its_knobs(problem) and not record.definition.quality.reference_perplexity:
        return "the first baseline" if record.baseline_trial else "the baseline"
    is_published_quantized = record.model and "quantization_config" in record.model.config
    return "the checkpoint as published, which is quantized" if is_published_quantized else "the unquantized model"


def why_unscorable(problem: Problem, config: Config) -> str | None:
    """None unless the config is lossy, the study limits that, and no run of it could give a score."""
    backend, record = problem.backend, problem.record
    may_print_its_own = not knows_its_knobs(problem) and not record.traffic
    if not _is_limited(problem) or may_print_its_own or not (losses := describe_losses(problem, config)):
        return None
    if backend.needs_model and not record.quality_windows:
        why = f"the model has no {TOKENIZER} to score it with; add that file"
    elif backend.served_quality_key(config) or backend.score_step(config, record.quality_windows):
        return None
    else:
        why = f"the {backend.name} backend cannot score it here; leave it out"
    return f"{losses} is lossy, and {why}, or lift the limit with `perplexity_increase: null`"


def _is_limited(problem: Problem) -> bool:
    return problem.definition.limits.perplexity_increase is not None and not problem.record.compile_only
