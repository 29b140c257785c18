"""Sends a stretch of a trace at its own times, whatever the server is doing."""

import heapq
import math
import statistics
from collections import defaultdict
from dataclasses import replace

from compile_backends.harness import Report
from search_spaces.timings import Replayed, Reply, Timings, Turn
from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import ApiCall, Client, complete
from tuner.measure.traffic.loads import MOST_IN_FLIGHT, LoadResult, hang_up
from tuner.measure.traffic.recorder import Recorder
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.top_up import ToppedUp

_YARDSTICK = Arrival(64, 16)  # its time alone shows whether the server has slowed
_YARDSTICK_SECONDS = 1.0
_FEWEST_YARDSTICKS = 3
_MOST_YARDSTICKS = 15
_OVERTIME = 0.25  # of `run_timeout`: how long after its last turn a replay waits for replies


def replay(client: Client, request: TrafficRequest) -> Replayed:
    """Replays `request.replay`."""
    return Replayed.from_json(replay_report(client, request).replayed or {})


def replay_report(client: Client, request: TrafficRequest) -> Report:
    turns = request.replay
    before = _lone_seconds(client, request)
    recorder = Recorder(client)
    started = client.now()
    calls = _send(ToppedUp(recorder), turns, started, _OVERTIME * request.run_timeout)
    stopped = client.now()
    hang_up(client)
    slowdown = _lone_seconds(client, request) / before
    result = LoadResult.of(list(calls.values()), len(calls) / (stopped - started), request, stopped)
    good = dict(zip(calls, result.good, strict=True))
    replies = tuple(
        _reply(calls[index], started, is_good=good[index]) if index in calls else Reply(turn.at)
        for index, turn in enumerate(turns)
    )
    replayed = Replayed(replies, _timings(recorder, request.timings), slowdown if 0 < slowdown < math.inf else 1)
    notes = result.notes()
    if unsent := len(turns) - len(calls):
        notes.append(f"The server fell so far behind that {unsent:,} requests were not sent. They count as misses.")
    whole = replace(result, good=[reply.good for reply in replies])
    return replace(whole.report(), notes=notes, replayed=replayed.as_json())


def _send(client: Client, turns: tuple[Turn, ...], started: float, overtime: float) -> dict[int, ApiCall]:
    """Returns the calls by their turn. It stops early if the server falls hopelessly behind."""
    followers = defaultdict[int | None, list[int]](list)
    for index, turn in enumerate(turns):
        followers[turn.after].append(index)
    due = sorted((started + turns[index].at, index) for index in followers[None])
    calls: dict[int, ApiCall] = {}
    indices: dict[ApiCall, int] = {}
    deadline = math.inf
    while due or (client.in_flight and client.now() < deadline):
        for call in client.wait(due[0][0] if due else deadline):
            for index in followers.pop(indices[call], ()) if call.ended else ():
                heapq.heappush(due, (max(started + turns[index].at, client.now() + turns[index].pause), index))
        while due and due[0][0] <= client.now():
            if len(client.in_flight) >= MOST_IN_FLIGHT:
                return calls
            at, index = heapq.heappop(due)
            calls[index] = client.send(turns[index].arrival, at)
            indices[calls[index]] = index
            deadline = at + overtime
    return calls


def _reply(call: ApiCall, started: float, *, is_good: bool) -> Reply:
    if call.error:
        return Reply(call.due - started)
    ended = call.last - started if call.ended and call.last else None
    return Reply(call.due - started, call.time_to_first_token, call.time_per_output_token, ended, is_good)


def _timings(recorder: Recorder, probed: Timings | None) -> Timings | None:
    """What the probe found, with the replay's own spans."""
    if not probed:
        return None
    caches = probed.cached_tokens > 0
    preempted = recorder.preempts and not probed.prompts_in_parallel
    spans = recorder.spans(caches=caches, in_parallel=probed.prompts_in_parallel, latency=probed.latency)
    return replace(
        probed,
        spans=tuple(spans),
        slots=max(probed.slots, recorder.slots),
        pool_tokens=recorder.held_tokens if preempted else probed.pool_tokens,
        held_tokens=max(probed.held_tokens, recorder.held_tokens),
        preempts=probed.preempts or preempted,
        reused_share=recorder.reused_share() if caches else 0,
    )


def _lone_seconds(client: Client, request: TrafficRequest) -> float:
    """How long one small request takes now."""
    longest = request.longest_of_all
    arrival = Arrival(
        min(_YARDSTICK.input_tokens, longest.input_tokens), min(_YARDSTICK.output_tokens, longest.output_tokens)
    )
    times: list[float] = []
    while len(times) < _FEWEST_YARDSTICKS or (len(times) < _MOST_YARDSTICKS and sum(times) < _YARDSTICK_SECONDS):
        call = complete(client, arrival)
        times.append(math.inf if call.error or call.was_throttled else client.now() - call.sent)
    return statistics.median(times)
