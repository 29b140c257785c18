"""The two loads below saturation: one request at a time, and an open loop at a given rate."""

import math
from collections.abc import Sequence

from tuner.measure.traffic.call import Call, Client, complete
from tuner.measure.traffic.reading import Reading
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.saturation import MOST_IN_FLIGHT
from tuner.measure.traffic.schedule import Schedule, Stretch

_LOOK_SECONDS = 0.1  # how often to check whether a load's verdict is known
_SURE_MISS = 3  # a first token is waited for until this multiple of its limit
_SETTLE_SECONDS = 0.005  # lets a server free its last slot before the next request


def one_at_a_time(client: Client, schedule: Schedule, request: TrafficRequest, seconds: float, most: int) -> Reading:
    """The lightest load there is: nothing ever queues."""
    arrivals, calls, started = schedule.endless(), list[Call](), client.now()
    while not calls or (len(calls) < most and client.now() - started < seconds):
        calls.append(complete(client, next(arrivals)))
    return Reading.of(calls, len(calls) / (client.now() - started), request, client.now())


def open_loop(
    client: Client, request: TrafficRequest, rate: float, parts: Sequence[Stretch], *, skip_idle: bool
) -> Reading:
    """Sends each request when it is due, whatever the server is doing.

    Of the three parts only the second counts. The first brings the server to its usual state, and the third keeps up
    the load until the counted requests have ended. With `skip_idle`, the next request is due at once when the server
    has nothing to do, which saves time and leaves every queue as it would have been.
    """
    before, counted, after = parts
    pending, calls = [*before, *counted, *after][::-1], list[Call]()
    due = looked_at = client.now()
    many_misses = 3 + 4 * (1 - request.attainment) * len(counted)
    while len(client.in_flight) < MOST_IN_FLIGHT:
        if pending and skip_idle and not client.in_flight:
            due = min(due, client.now() + _SETTLE_SECONDS)
        client.wait(min(due if pending else math.inf, client.now() + _LOOK_SECONDS))
        while pending and due <= client.now():
            calls.append(client.send(pending.pop()[1], due))
            due += pending[-1][0] / rate if pending else 0
        if (now := client.now()) - looked_at >= _LOOK_SECONDS:
            looked_at, judged = now, calls[len(before) : len(before) + len(counted)]
            decided = [call for call in judged if call.ended or _is_overdue(call, request, now)]
            if len(decided) == len(counted) or sum(not call.is_good(request) for call in decided) > many_misses:
                break
    else:
        decided = calls
    client.abandon()
    return Reading.of(decided, rate, request, client.now())


def _is_overdue(call: Call, request: TrafficRequest, now: float) -> bool:
    return call.first is None and now - call.due > _SURE_MISS * (request.time_to_first_token or math.inf)
