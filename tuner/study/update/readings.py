"""Which of a trial's results still hold under other terms, and what the new limits make of them."""

from compile_backends.base.outcome import Failure, Outcome
from search_spaces.knobs import Config, config_key
from search_spaces.metrics import LATENCIES
from storage.records import Reading, StudyRecord, Terms, TrialRecord
from tuner.study.judge import failed, has_no_finite_perplexity, judge, judge_run
from tuner.study.problem import Problem
from tuner.study.steps import score_steps

# What is known of a config whatever load it is put under.
_BUILD = {"number", "config", "artifacts", "code_analysis", "compile_seconds", "compile_cached", "quality_seconds"}
_QUALITY = {"perplexity", "perplexity_increase", "outputs", "output_difference"}
_MEMORY = {"predicted_bytes", "peak_bytes", "peak_is_lower_bound"}


def terms_of(problem: Problem, config: Config) -> Terms:
    limits, is_served = problem.definition.limits, bool(problem.record.traffic)
    is_legal = not problem.backend.why_illegal(config)
    return Terms(
        run_settings=config_key(problem.backend.run_settings(config)) if is_legal else "",
        replicas=problem.replicas(config),
        timeouts=problem.definition.timeouts,
        latencies=[getattr(limits, metric.name) for metric in LATENCIES] if is_served else [],
        attainment=limits.attainment if is_served else None,
    )


def judged_anew(reading: Reading, terms: Terms, problem: Problem) -> TrialRecord | None:
    """The reading under the new limits. None if only another run can say how the config fares now."""
    trial, then, study = reading.trial, reading.terms, problem.record
    if trial.outcome == Outcome.TIMEOUT and _allows_more_time(then, terms):
        return None
    if (trial.has_run or trial.outcome == Outcome.DEVICE_OOM) and then.run_settings != terms.run_settings:
        return None
    if trial.outcome == Outcome.DEVICE_OOM:
        return trial.updated(constraints=failed(trial, study, Failure(trial.outcome, "")).constraints)
    if not trial.has_run or has_no_finite_perplexity(trial):
        return trial
    is_timed = trial.is_whole or trial.objective_bound
    if not is_timed or not _keeps_its_speed(reading, terms) or _lacks_a_score(trial, problem):
        return None
    scale = terms.replicas / then.replicas
    speeds = {name: speed * scale for name in ("objective", "objective_bound") if (speed := getattr(trial, name))}
    return with_verdict(trial.updated(**speeds), study)


def with_verdict(run: TrialRecord, study: StudyRecord) -> TrialRecord:
    """Holds a run that was timed against the study's limits."""
    if not run.is_whole:
        reason = run.reason if run.outcome == Outcome.CUT_SHORT else "far slower than the best at that time"
        return judge(run.updated(reason=reason), study, Outcome.CUT_SHORT)
    return judge_run(run, study)


def without_speed(reading: Reading, terms: Terms, study: StudyRecord) -> TrialRecord:
    """What is left of a reading that does not hold. It is `over_limit` if its memory or quality still rules it out."""
    trial = reading.trial
    is_same_run = reading.terms.run_settings == terms.run_settings and trial.has_run
    if is_same_run and not trial.is_whole and not trial.objective_bound:  # a limit stopped it before it was timed
        return judge(trial.updated(reason=None), study, Outcome.RUNNING)
    left = trial.model_dump(include=_BUILD | _QUALITY | (_MEMORY if is_same_run else set()))
    return judge(TrialRecord(**left), study, Outcome.RUNNING)


def most_it_can_reach(reading: Reading, terms: Terms) -> float | None:
    """A server's capacity cannot grow when the limits get stricter."""
    then, trial = reading.terms, reading.trial
    is_comparable = (then.run_settings, then.replicas) == (terms.run_settings, terms.replicas) and not trial.disturbed
    return trial.objective or trial.objective_bound if is_comparable and _is_as_strict(terms, then) else None


def _keeps_its_speed(reading: Reading, terms: Terms) -> bool:
    """A served run raises the load until a latency limit binds, so its capacity is true only for those limits."""
    trial, then = reading.trial, reading.terms
    if (then.latencies, then.attainment) == (terms.latencies, terms.attainment):
        return True
    if trial.capacity:
        return False
    seen = zip((metric.of(trial) for metric in LATENCIES), terms.latencies, strict=True)
    misses_at_the_lightest = any(latency and limit and latency > limit for latency, limit in seen)
    return _is_as_strict(terms, then) or (then.attainment == terms.attainment and misses_at_the_lightest)


def _is_as_strict(terms: Terms, then: Terms) -> bool:
    pairs = zip(terms.latencies, then.latencies, strict=True)
    has_no_looser = all(old is None or (new is not None and new <= old) for new, old in pairs)
    return has_no_looser and (terms.attainment or 0) >= (then.attainment or 0)


def _allows_more_time(then: Terms, terms: Terms) -> bool:
    pairs = ((getattr(then.timeouts, name), new) for name, new in terms.timeouts)
    return any(new != old and (not old or not new or new > old) for old, new in pairs)


def _lacks_a_score(trial: TrialRecord, problem: Problem) -> bool:
    is_wanted = problem.definition.limits.perplexity_increase is not None
    is_missing = trial.perplexity_increase is None and trial.quality_seconds is None
    return is_wanted and is_missing and bool(score_steps(problem, trial.config))
