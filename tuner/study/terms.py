"""Whether a measurement that was made before an update still says how its config fares."""

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, config_key
from search_spaces.metrics import LATENCIES
from storage.records import Terms
from storage.trials import Measurement, Outdated, Trial
from tuner.study.problem import Problem


def terms_of(problem: Problem, config: Config) -> Terms:
    is_legal = not problem.backend.why_illegal(config)
    return problem.record.terms(config_key(problem.backend.run_settings(config)) if is_legal else "")


class EarlierTerms:
    """The terms of one measurement, beside the study's present ones."""

    def __init__(self, problem: Problem, trial: Trial, measurement: Measurement) -> None:
        self._measurement = measurement
        self._then = problem.record.updates[measurement.updates].earlier_terms[trial.number]
        self._now = terms_of(problem, trial.config)
        self._runs_alike = self._then.run_settings == self._now.run_settings
        self._has_same_replicas = not measurement.run or measurement.run.replicas == problem.replicas(trial.config)

    @property
    def still_hold(self) -> bool:
        """False if only another run can say how the config fares now."""
        failure, run = self._measurement.failure, self._measurement.run
        if failure and failure.kind == Outcome.TIMEOUT:
            return not self._allow_more_time()
        if failure:
            return failure.kind != Outcome.DEVICE_OOM or self._runs_alike
        if not run:
            return not self._measurement.scores  # a build holds, but a config that was only scored needs a run
        return self._runs_alike and run.is_timed and self._keep_the_speed()

    @property
    def outdated(self) -> Outdated:
        """What is void of a measurement whose terms do not hold. None if a limit stopped it before it was timed."""
        run = self._measurement.run
        if self._measurement.failure or not self._runs_alike:
            return "run"
        return "speed" if run and run.is_timed else None

    @property
    def were_no_stricter(self) -> bool:
        """If so, the config cannot be faster now: a server's capacity does not grow when the limits get stricter."""
        return self._runs_alike and self._has_same_replicas and self._has_no_looser_limit()

    def _keep_the_speed(self) -> bool:
        """A served run raises the load until a latency limit binds, so its capacity is true only for those limits."""
        then, now, run = self._then, self._now, self._measurement.run
        if (then.latencies, then.attainment) == (now.latencies, now.attainment):
            return True
        if not run or run.report.capacity:
            return False
        seen = zip((metric.of(run.report) for metric in LATENCIES), now.latencies, strict=True)
        misses_at_the_lightest = any(latency and limit and latency > limit for latency, limit in seen)
        return self._has_no_looser_limit() or (then.attainment == now.attainment and misses_at_the_lightest)

    def _has_no_looser_limit(self) -> bool:
        pairs = zip(self._now.latencies, self._then.latencies, strict=True)
        has_no_looser = all(old is None or (new is not None and new <= old) for new, old in pairs)
        return has_no_looser and (self._now.attainment or 0) >= (self._then.attainment or 0)

    def _allow_more_time(self) -> bool:
        pairs = ((getattr(self._then.timeouts, name), new) for name, new in self._now.timeouts)
        return any(new != old and (not old or not new or new > old) for old, new in pairs)
