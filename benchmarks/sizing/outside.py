"""Lets the product see a true server as it sees a real one: by sending requests, and timing the tokens that come."""

import json
from dataclasses import replace
from pathlib import Path

from benchmarks.sizing.cases import BLOCK, Case
from benchmarks.sizing.truth import Engine, Job, Row, Threads, World
from search_spaces.fleet import Fleet
from search_spaces.timings import Timings
from search_spaces.traffic import Arrival
from search_spaces.workload import Workload
from tuner.fleet.proof import prove
from tuner.fleet.simulation import LatencyGoal
from tuner.measure.traffic.call import ApiCall
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.prompts import PromptMaker
from tuner.measure.traffic.replay import replay
from tuner.measure.traffic.request import TrafficRequest
from tuner.traces.served import read_demand, resolve_traffic

_JITTER = 0.001  # the mean delay of a token on its way to the client


class Outside:
    """A client for the product's loads."""

    def __init__(self, server: Threads | Engine, arrivals: tuple[Arrival, ...], seed: int = 0) -> None:
        self.in_flight: dict[ApiCall, Job] = {}
        self.token_chunks = 0
        self._world = World(f"probed {seed}")
        self._server = server.start(self._world)
        self._changed: list[ApiCall] = []
        self._prompts = PromptMaker(arrivals, 50_000, seed)

    def now(self) -> float:
        return self._world.now

    def send(self, arrival: Arrival, due: float | None = None) -> ApiCall:
        # Only a prompt with a prefix can be found in a cache, and making the others' tokens takes long.
        prompt = self._prompts.make(arrival) if arrival.prefix else []
        repeated = self._prompts.repeated_tokens if prompt else 0
        call = ApiCall(arrival, self.now() if due is None else due, self.now(), repeated_tokens=repeated)
        blocks, name = [], 0
        for start in range(0, len(prompt) - 63, 64):
            blocks.append((name := abs(hash((name, *prompt[start : start + 64]))), 64))
        row = Row(0, arrival.input_tokens, arrival.output_tokens, tuple(blocks))
        self.in_flight[call] = Job(row, self.now(), lambda _: None, lambda _: self._receive(call))
        self._server.submit(self.in_flight[call])
        return call

    def wait(self, until: float) -> list[ApiCall]:
        self._changed = []
        while not self._changed and self._world.sleeping and self._world.sleeping[0][0] <= until:
            self._world.tick()
        if not self._changed:
            self._world.now = max(self._world.now, until)
        return self._changed

    def abandon(self) -> None:
        for job in self.in_flight.values():
            job.is_dropped = True
        self.in_flight.clear()

    def _receive(self, call: ApiCall) -> None:
        if call not in self.in_flight:
            return
        self.token_chunks += 1
        call.token_chunks += 1
        call.last = self._world.now + 2 * _JITTER * self._world.random.random()
        call.first = call.first or call.last
        if call.token_chunks == call.arrival.output_tokens:
            call.tokens, call.ended = call.token_chunks, True
            del self.in_flight[call]
        if call.ended or call.token_chunks == 1:
            self._changed.append(call)


def write_trace(case: Case, path: Path) -> Workload:
    unused = iter(range(10**8, 10**9))
    with path.open("w") as file:
        for row in case.rows:
            record = {"input_length": row.prompt, "output_length": row.reply}
            if case.is_timed:
                record["timestamp_ms"] = round(row.time * 1000)
            if row.chat:
                ids = [name for name, _ in row.blocks] + [next(unused)] * (row.prompt % BLOCK > 0)
                record |= {"hash_ids": ids, "chat": row.chat}
            print(json.dumps(record), file=file)
    trace = {"file": path.name} | ({"session": "chat"} if case.rows[0].chat else {})
    return Workload.model_validate({"trace": trace, "routing": case.routing})


def advise(case: Case, folder: Path) -> tuple[Fleet | None, float | None]:
    """Returns the product's fleet, and the capacity that it measured in a short load."""
    workload = write_trace(case, folder / "trace.jsonl")
    traffic, resolved = resolve_traffic(workload, folder, None, 0)
    longest = Arrival(resolved.longest.input_tokens, resolved.longest.output_tokens)
    limits = (case.first_token, case.each_token, case.attainment)
    request = TrafficRequest(traffic.arrivals, *limits, confirm=0, longest=longest)
    client = Outside(case.server, traffic.arrivals)
    report = measure(client, request)
    if not report.timings:
        return None, report.capacity
    timings = Timings.from_json(report.timings)

    def send(turns):
        return replay(client, replace(request, replay=turns, timings=timings))

    return prove(
        read_demand(workload, folder, None, 0), timings, LatencyGoal(*limits), case.routing, send
    ), report.capacity
