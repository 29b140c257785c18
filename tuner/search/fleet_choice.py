"""The last stage of a served study: it sizes the winner's fleet, and looks for a config whose fleet is cheaper.

The search ranks configs by their capacity under typical requests. A burst, a long document or a low rate can favour
another, and only the simulation of the whole trace shows that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compile_backends.base.outcome import Outcome
from search_spaces.fleet import Fleet
from search_spaces.timings import Replayed, Reply, Turn
from storage.records import Confirmation, SizedFleet
from storage.trials import Purpose
from tuner.fleet.demand import Demand
from tuner.fleet.fit import fit
from tuner.fleet.proof import prove
from tuner.fleet.sketch import Sketch
from tuner.measure.long_run import share_after_replays
from tuner.measure.method import Goal, Repeat
from tuner.measure.under_traffic import UnderTraffic
from tuner.search.confirmation import Confirmer
from tuner.search.loop import Observer, Search
from tuner.study.demand import goal_of
from tuner.study.judged import JudgedTrial, with_medians
from tuner.study.problem import Problem
from tuner.study.result import StudyResult
from tuner.study.sizing import sized_fleet, timings_of
from tuner.traces.real_requests import RealTurns
from tuner.workers.deadline import OutOfTimeError

_SKETCHED = 30  # how many of the fastest trials get a quick simulation
_RIVALS = 2  # how many of them are confirmed and sized in full
_CHEAPER = 0.9  # a quick simulation is rough, so it must promise at most this share of the devices
_REPLAY_SHARE = 0.8  # the most of the time left for a replay's turns; its last replies take longer
_SHORTEST_REPLAY = 0.25  # of its usual length


@dataclass(frozen=True)
class _Sized:
    runs: Sequence[JudgedTrial]  # of one trial
    fleet: Fleet

    @property
    def devices(self) -> float:
        return (self.fleet.replicas or math.inf) * (self.runs[0].devices or 1)


class FleetChoice:
    def __init__(self, problem: Problem, demand: Demand, search: Search, observer: Observer) -> None:
        self._problem = problem
        self._demand = demand
        self._search = search
        self._observer = observer
        study = problem.record
        self._real_turns = RealTurns(study.traffic, problem.definition.workload, Path(study.folder), study.model)

    def run(self, result: StudyResult) -> tuple[SizedFleet | None, Confirmation | None]:
        """Returns the cheapest fleet, and the confirmation with that fleet's trial as its winner."""
        confirmation = result.confirmation
        if not result.best or not (best := self._size(result.runs_of(result.best))):
            return None, confirmation
        rounds = self._problem.definition.confirmation.rounds
        search, baseline = self._search, result.record.baseline_trial
        confirmer = Confirmer(result.trials, search.measure_again, rounds, baseline, lambda: search.time.left)
        if confirmation:
            confirmer.go_on_from(confirmation, result.repeats)
        for trial in self._rivals(result, best):
            try:
                runs = confirmer.repeat(trial) if confirmation else [trial]
            except OutOfTimeError:
                note = f"Trial {trial.number} may need fewer devices, but there was no time left to confirm it."
                best = replace(best, fleet=replace(best.fleet, notes=(*best.fleet.notes, note)))
                break
            rival = self._size(runs, below=best.devices)
            if rival and rival.devices < best.devices:
                note = f"Trial {trial.number} wins by its fleet, where trial {_needs(best)}."
                best = replace(rival, fleet=replace(rival.fleet, notes=(note, *rival.fleet.notes)))
            if confirmation:
                confirmation = confirmer.with_winner(confirmation, best.runs[0].number)
        return sized_fleet(result.record, best.runs, best.fleet, result.trials, self._share_left(best)), confirmation

    def _share_left(self, sized: _Sized) -> float:
        """What the replays leave of the trial's capacity."""
        trial = with_medians(sized.runs[0], sized.runs)
        timings = timings_of(sized.runs)
        if not trial.capacity or not timings:
            return 1
        request = UnderTraffic().request(self._problem, trial.config, Goal())
        return share_after_replays(trial.capacity, request, timings, sized.fleet)

    def _size(self, runs: Sequence[JudgedTrial], below: float = math.inf) -> _Sized | None:
        """Nothing is replayed for a fleet that the simulation already puts at `below` devices or more."""
        if not (timings := timings_of(runs)):
            return None
        trial, definition = self._search.ledger.trials[runs[0].number], self._problem.definition
        time, failures = self._search.time, []
        usual_seconds = time.replay_seconds(runs[0].capacity)

        def replay(turns: tuple[Turn, ...]) -> Replayed | None:
            if max(turns[-1].at, _SHORTEST_REPLAY * usual_seconds) + trial.start_seconds > time.left:
                return None
            try:
                repeat = Repeat(Purpose.REPLAY, turns=self._real_turns.of(turns), timings=timings)
                run = self._search.measure_again(trial, repeat)
            except OutOfTimeError:
                return None
            if run.measurement.run and (replayed := run.measurement.run.report.replayed):
                return Replayed.from_json(replayed)
            failures.append(f"A replay failed, so all its requests count as misses: {run.outcome}, {run.reason}")
            return Replayed(tuple(Reply(turn.at) for turn in turns))

        self._observer.activity(f"trial {trial.number}: simulating its fleet")
        question = (self._demand, timings, goal_of(self._problem), definition.workload.routing)
        if below < math.inf and (sized := _Sized(runs, prove(*question))).devices >= below:
            return sized
        affordable = _REPLAY_SHARE * (time.left - trial.start_seconds)
        seconds = min(usual_seconds, max(affordable, _SHORTEST_REPLAY * usual_seconds))
        fleet = prove(*question, replay if seconds else None, seconds)
        return _Sized(runs, replace(fleet, notes=(*fleet.notes, *dict.fromkeys(failures), *self._real_turns.notes)))

    def _rivals(self, result: StudyResult, best: _Sized) -> list[JudgedTrial]:
        """The trials that may well need fewer devices, the most promising first."""
        if not self._demand.rate or best.devices == 1 or not self._search.time.left:
            return []
        sketch = Sketch(self._demand, goal_of(self._problem), self._problem.definition.workload.routing)

        def devices(runs: Sequence[JudgedTrial]) -> float:
            timings = timings_of(runs)
            replicas = timings and sketch.size(replace(fit(timings), error=0)).replicas
            return (replicas or math.inf) * (runs[0].devices or 1)

        # The winner's sketch is the bar, raised as its replays raised its count.
        simulated = best.fleet.replays[0].replicas if best.fleet.replays else best.fleet.replicas or 1
        bar = _CHEAPER * devices(best.runs) * (best.fleet.replicas or math.inf) / simulated
        others = [t for t in result.standings if t.outcome == Outcome.OK and t.number != best.runs[0].number]
        fastest = sorted(others, key=lambda trial: -trial.value)[:_SKETCHED]
        needs = {trial.number: devices(result.runs_of(trial)) for trial in fastest}
        cheaper = [number for number, need in needs.items() if need <= bar and need < best.devices]
        return [result.trials[number] for number in sorted(cheaper, key=needs.__getitem__)[:_RIVALS]]


def _needs(sized: _Sized) -> str:
    need = f"needs {sized.devices:,.0f} devices" if sized.fleet.replicas else "has none that keeps the limits"
    return f"{sized.runs[0].number} {need}"
