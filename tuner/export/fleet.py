"""What an export says of its fleet: the count, the routing that it assumes, and a target for an autoscaler."""

from dataclasses import asdict, dataclass

from search_spaces.workload import Routing
from storage.home import Home
from tuner.fleet.cost import Sizing
from tuner.fleet.proof import prove
from tuner.output.sizing import NOT_SIMULATED
from tuner.study.demand import demand_of, goal_of
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem
from tuner.study.result import StudyResult
from tuner.study.sizing import sizing_of, timings_of

# A Service's `sessionAffinity` would not do for `sticky`: behind a gateway, all requests come from one address.
ROUTES: dict[Routing, str] = {
    "random": "The count assumes that requests go to replicas at random, as behind a Kubernetes Service.",
    "least_loaded": (
        "The count assumes that each request goes to the replica with the fewest in flight, and a Kubernetes Service"
        " does not do that. Put a balancer in front of the pods that does, such as Envoy or Istio with LEAST_REQUEST,"
        " or nginx with least_conn."
    ),
    "sticky": (
        "The count assumes that all turns of a conversation go to one replica, and a Kubernetes Service does not do"
        " that. Put a balancer in front of the pods that hashes a header with the conversation's id, such as Envoy"
        " with RING_HASH, or Istio with consistentHash."
    ),
}


@dataclass(frozen=True)
class Autoscaling:
    """The load on one replica when the advised fleet is at its busiest."""

    requests_in_flight: float
    requests_per_second: float


def sizing_for(problem: Problem, home: Home, result: StudyResult, trial: JudgedTrial) -> Sizing | None:
    """A study stores only its winner's fleet. Another trial's is simulated now, without a replay."""
    fleet = result.fleet(trial)
    timings = timings_of(result.runs_of(trial)) if problem.definition.workload.is_served else None
    if not fleet and timings and (demand := demand_of(problem, home)):
        fleet = prove(demand, timings, goal_of(problem), problem.definition.workload.routing)
    return sizing_of(problem.record, trial, fleet)


def autoscaling_of(sizing: Sizing | None) -> Autoscaling | None:
    if not (sizing and sizing.replicas and (fleet := sizing.fleet) and fleet.in_flight):
        return None
    rate = (fleet.rate or fleet.capacity or 0) / sizing.replicas
    return Autoscaling(float(f"{fleet.in_flight:.3g}"), float(f"{rate:.3g}"))


def annotations(sizing: Sizing | None) -> dict[str, str]:
    if not (sizing and (autoscaling := autoscaling_of(sizing))):
        return {}
    targets = {f"tuner/target-{name.replace('_', '-')}": str(value) for name, value in asdict(autoscaling).items()}
    return {"tuner/routing": str(sizing.routing), **targets}


def fleet_warnings(sizing: Sizing | None) -> list[str]:
    if not sizing or not sizing.rate:
        return []
    if not sizing.fleet:
        return [NOT_SIMULATED]
    if sizing.fleet.obstacle:
        return [sizing.fleet.obstacle]
    if sizing.fleet.replays and not sizing.fleet.is_proved:
        return [f"No replay kept the limits, so the count of {sizing.replicas} is not proved."]
    return [ROUTES[sizing.fleet.routing]] if sizing.fleet.routing != "random" and sizing.replicas != 1 else []
