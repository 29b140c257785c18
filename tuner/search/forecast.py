"""Predicts how long a study will take before anything has run. It is rough: a build or a start is a guess."""

import math
import statistics

from tuner.search.proposal.facts import Facts
from tuner.search.time_budget import COUNTLESS, TimeBudget
from tuner.study.problem import Problem

_LAUNCH_SECONDS = 8  # of tuner and Ray
_READ_BYTES = 1e9  # of weights in a second
_CONVERTED_BYTES = 2e8
_NEW_BUILDS = 0.5  # the share of the trials that need one, where the space has several
_BATCH_RUN_SECONDS = 3
_BATCH_ROUNDS = 2  # with the warm-up, if they are slow
# A served trial takes this long, and on top of that the time for so many requests alone and under load.
_SERVED_SECONDS = 20
_LONE_REQUESTS = 5
_LOADED_REQUESTS = 70
_HURRIED = 0.7  # the share of that which is left where hopeless trials are cut short
_EXAM_REQUESTS = 16
_SECONDS_PER_HOUR = 3600


def expected_seconds(problem: Problem, configs: float = math.inf) -> float | None:
    """`configs` is how many pass the screen. None if nothing is known of the backend, and no time is set."""
    budget, pace = problem.definition.budget, problem.backend.pace
    if not pace:
        return budget.time
    time, baseline = TimeBudget(problem, lambda: 0), problem.record.baseline
    weight_bytes = problem.record.model.weight_bytes if problem.record.model and problem.backend.needs_model else 0
    start = pace.start_seconds + weight_bytes / _READ_BYTES
    build = pace.build_seconds + pace.converts_weights * weight_bytes / _CONVERTED_BYTES
    timed, checks, rate = _run_seconds(problem)
    timed = min(timed, problem.run_timeout, time.run_seconds([]))

    trials = min(budget.trial_limit or math.inf, configs + 1, problem.space.size + 1, COUNTLESS)
    varying = [knob for knob in problem.space.knobs if knob.name in problem.space.varying]
    has_builds = any(knob.compile_time for knob in varying) or len(varying) < len(problem.space.varying)
    builds = 1 + _NEW_BUILDS * (trials - 1) * has_builds
    if problem.record.compile_only:
        return min(_LAUNCH_SECONDS + builds * pace.build_seconds, budget.time or math.inf)
    share = _HURRIED if problem.hopeless_share > 1 / 2 else 1
    search = builds * (build + checks) + trials * (start + share * timed)
    at_once = min(problem.replicas(baseline), trials)
    seconds = _LAUNCH_SECONDS + search / at_once + time.seconds_after_search(start, timed, rate)
    return min(seconds, time.left)


def expected_cost(problem: Problem, seconds: float | None) -> float | None:
    """All the study's devices are paid for throughout."""
    device = problem.device
    if seconds is None or device.price_per_hour is None:
        return None
    return device.price_per_hour * (1 if device.is_cpu else device.count) * seconds / _SECONDS_PER_HOUR


def _run_seconds(problem: Problem) -> tuple[float, float, float | None]:
    """For the baseline: the timed part of a run, the checks of its quality, and a server's requests a second."""
    facts, baseline, traffic = Facts(problem), problem.record.baseline, problem.record.traffic
    cores = {"num_cores": problem.record.machine.cores} if problem.device.is_cpu else {}
    full = facts.roofline({**cores, **baseline})
    alone = full and facts.roofline({**cores, **baseline, "batch_size": 1})
    if not full or not alone:
        return (_SERVED_SECONDS, 0, 1) if traffic else (_BATCH_RUN_SECONDS, 0, None)
    requests = problem.definition.workload.requests
    weights = [request.weight for request in requests]
    reply = statistics.fmean([request.output_tokens for request in requests], weights)
    speedup = problem.backend.expected_speedup(baseline) / problem.replicas(baseline)
    rate, lone_rate = (speedup * each.objective / reply for each in (full, alone))
    scored = sum(map(len, problem.record.quality_windows))
    prompt_token_seconds = alone.time_to_first_token / max(request.input_tokens for request in requests)
    checks = scored * prompt_token_seconds + bool(problem.record.questions) * _EXAM_REQUESTS / rate
    if traffic:
        return _SERVED_SECONDS + _LONE_REQUESTS / lone_rate + _LOADED_REQUESTS / rate, checks, rate
    batch = problem.backend.standard_knobs(baseline).get("batch_size", 1)
    return max(_BATCH_RUN_SECONDS, _BATCH_ROUNDS * batch / rate), checks, None
