"""Every request that a study's fleet must serve. A copy of the trace's numbers is kept, as its file may go or grow."""

import contextlib
import zlib
from pathlib import Path
from zipfile import BadZipFile

from search_spaces.errors import InputError
from storage.home import Home
from tuner.fleet.demand import Demand
from tuner.fleet.simulation import LatencyGoal
from tuner.study.problem import Problem
from tuner.traces.scaling import at_rate
from tuner.traces.served import recorded_demand


def demand_of(problem: Problem, home: Home) -> Demand | None:
    """None if the trace is gone, and this machine has no copy."""
    study = problem.record
    recorded = recorded_requests(problem, home)
    return recorded and at_rate(recorded, study.traffic.rate if study.traffic else None, study.definition.seed)


def recorded_requests(problem: Problem, home: Home) -> Demand | None:
    study, definition = problem.record, problem.definition
    workload = definition.workload
    named = workload.trace.named if workload.trace else {}  # an update may name another field
    copy = home.trace_numbers(study.id, zlib.crc32(repr(named).encode()))
    with contextlib.suppress(OSError, EOFError, ValueError, BadZipFile):
        return Demand.load(copy)
    try:
        recorded = recorded_demand(workload, Path(study.folder), study.model, definition.seed, workload.context)
    except InputError:
        return None
    if workload.trace:
        with contextlib.suppress(OSError):  # on a full disk, the trace is read again
            recorded.save(copy)
    return recorded


def goal_of(problem: Problem) -> LatencyGoal:
    limits = problem.definition.limits
    return LatencyGoal(limits.time_to_first_token, limits.time_per_output_token, limits.attainment)
