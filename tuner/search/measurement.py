"""What a run is asked to measure, and how its report becomes a trial's figures."""

import math
from dataclasses import dataclass, replace

from compile_backends import harness
from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config
from search_spaces.metrics import METRICS
from search_spaces.traffic import Arrival
from storage.artifact_cache import entry_name
from storage.records import TrialRecord
from tuner.measure.traffic.request import LONGEST_START_SECONDS, TrafficRequest
from tuner.study.judge import failed, judge, judge_reported, judge_served
from tuner.study.problem import Problem
from tuner.workers.tasks import Ran, RunRequest

_FAR_SLOWER = 3  # a run is cut short once it cannot reach this fraction of the best


@dataclass(frozen=True)
class Repeat:
    """Marks a run of a config that has been measured before."""

    seed: int = 0  # chooses the requests of a served run; the trials all use 0, so that they see the same traffic
    capacity: float | None = None  # a served run's first reading, if this run is to confirm it in an open loop


def batch_request(problem: Problem, config: Config) -> harness.Request:
    workload = problem.definition.workload
    batch_size = int(problem.backend.standard_knobs(config).get("batch_size", 1))
    batches = [[(r.input_tokens, r.output_tokens) for r in batch] for batch in workload.batches(batch_size)]
    hardest = [(workload.hardest.input_tokens, workload.hardest.output_tokens)] * batch_size
    return harness.Request(batches, hardest)


def run_request(problem: Problem, config: Config, best: TrialRecord | None, repeat: Repeat | None) -> RunRequest:
    """With the `best` trial so far, a run that cannot beat it may end early."""
    leader = best.objective / problem.replicas(config) if best and best.objective else None
    too_slow, definition = leader and leader / _FAR_SLOWER, problem.definition
    if not problem.record.traffic:
        return replace(batch_request(problem, config), give_up_below=too_slow, leader=leader, is_repeat=bool(repeat))
    longest = definition.workload.longest
    request = TrafficRequest(
        problem.record.traffic.arrivals,
        definition.limits.time_to_first_token,
        definition.limits.time_per_output_token,
        definition.limits.attainment,
        start_timeout=definition.timeouts.start or LONGEST_START_SECONDS,
        start_must_progress=not definition.timeouts.start,
        longest=Arrival(longest.input_tokens, longest.output_tokens),
        run_timeout=definition.timeouts.run or problem.backend.run_timeout_seconds,
        seed=definition.seed * 1000 + (repeat.seed if repeat else 0),
        confirm=repeat.capacity if repeat else None,
        give_up_below=too_slow,
        on_cpu=problem.device.is_cpu,
    )
    return _with_scoring(request, problem, config)


def _with_scoring(request: TrafficRequest, problem: Problem, config: Config) -> TrafficRequest:
    """Asks for the perplexity too, in windows that are no longer than a request that every config must accept."""
    if (key := problem.backend.served_quality_key(config)) is None or not problem.record.quality_windows:
        return request
    size = max(2, max(arrival.input_tokens + arrival.output_tokens for arrival in request.arrivals) - 1)
    cut = (whole[at : at + size] for whole in problem.record.quality_windows for at in range(0, len(whole) - 1, size))
    windows, toolchain = tuple(map(tuple, cut)), problem.toolchain
    identity = {"key": key, "windows": windows, "from": [problem.backend.name, toolchain.target, toolchain.versions]}
    return replace(request, quality_windows=windows, score_entry=entry_name("score", identity))


def judged(trial: TrialRecord, ran: Ran, problem: Problem) -> TrialRecord:
    """The trial with the run's figures, held against the limits."""
    report, study, replicas = ran.report, problem.record, problem.replicas(trial.config)
    figures = {metric.name: metric.of(report) for metric in METRICS if metric.reported}
    figures["peak_bytes"] = report.peak_bytes or (ran.failure.needed_bytes if ran.failure else None)
    figures["perplexity"] = None  # it may be infinite, which `judge_reported` deals with
    trial = trial.updated(
        **figures,
        objective=report.throughput and report.throughput * replicas,
        peak_is_lower_bound=report.throughput is None,
        attainment_low=report.attainment_low,
        attainment_high=report.attainment_high,
        settled=trial.settled | report.settled,
        loads=report.loads,
        notes=report.notes,
        outputs=report.outputs or {},
        interference=ran.interference,
        host=ran.host,
        devices=problem.devices_for(trial.config),
    )
    if report.compile_seconds:
        trial = trial.updated(compile_seconds=(trial.compile_seconds or 0) + report.compile_seconds)
    if ran.failure:
        return failed(trial, study, ran.failure)
    if bound := report.throughput_bound:
        reason = f"slower than {bound:.3g} {study.unit}, {'under ' * bool(study.traffic)}a third of the best"
        return judge(trial.updated(objective_bound=bound * replicas, reason=reason), study, Outcome.CUT_SHORT)
    if report.attainment is not None and math.isfinite(report.perplexity or 0):
        return judge_served(trial.updated(perplexity=report.perplexity), study)
    return judge_reported(trial, study, report.perplexity)
