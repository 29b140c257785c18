"""Measures the most that a server can do, by always keeping some requests waiting for it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.measure.traffic.call import Call, Client
from tuner.measure.traffic.reading import Reading
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.schedule import Schedule

MOST_IN_FLIGHT = 2048
_LEAST_WAITING = 4
_LEAST_STARTS = 8  # a rate is taken from at least this many first tokens
_PAUSE_AFTER_ERROR = 0.02
_HOPELESS = 0.7  # below this share of the throughput to beat, an early estimate is enough to give up


@dataclass
class _Progress:
    """Follows the requests as they start and end."""

    marks: list[tuple[float, int]] = field(default_factory=list)  # each first token's time, and all pieces by then
    streaming: set[Call] = field(default_factory=set)
    slots: int = 1  # the most requests that have streamed at once

    def note(self, call: Call, pieces: int) -> None:
        if call.first is not None and call not in self.streaming:
            self.marks.append((call.first, pieces))
            self.streaming.add(call)
        if call.ended:
            self.streaming.discard(call)

    @property
    def is_enough(self) -> bool:
        return len(self.marks) >= self.slots + max(self.slots, _LEAST_STARTS)

    def rate(self, ended: Sequence[Call], mean_output: float) -> float:
        """Requests a second that succeed, once the slots are full."""
        marks = self.marks[self.slots - 1 :]
        # Equal requests move in waves, so a span is a whole number of turns of the slots.
        span = max(1, len(marks) * 7 // 8 // self.slots) * self.slots
        pairs = list(zip(marks, marks[span:], strict=False))
        seconds = statistics.fmean(end[0] - start[0] for start, end in pairs)
        pieces = statistics.fmean(end[1] - start[1] for start, end in pairs)
        good = [call for call in ended if not call.error]
        tokens = pieces * sum(call.arrival.output_tokens for call in good) / max(1, sum(call.pieces for call in ended))
        started = span * len(good) / max(1, sum(call.first is not None for call in ended))
        # A short span holds more than its share of either prefill or decoding, so count the requests by both.
        return (started + tokens / mean_output) / 2 / seconds


def saturate(client: Client, schedule: Schedule, request: TrafficRequest, alone: Reading, seconds: float) -> Reading:
    """Runs for `seconds`, and on until every slot has turned over. The last requests are left in flight."""
    arrivals, progress, ended = schedule.endless(), _Progress(), list[Call]()
    started = send_from = client.now()
    least_waiting, unqueued = _LEAST_WAITING, 2 * (alone.time_to_first_token or 0)
    hopeless = _HOPELESS * (request.give_up_below or 0) / schedule.mean_output
    while True:
        wanted = len(progress.streaming) + max(least_waiting, len(progress.streaming) // 4)
        while len(client.in_flight) < min(wanted, MOST_IN_FLIGHT) and client.now() >= send_from:
            client.send(next(arrivals))
        for call in client.wait(client.now() + _PAUSE_AFTER_ERROR):
            # A first token that came at once did not queue, so the server may be working on all that we call waiting.
            least_waiting += call not in progress.streaming and (call.time_to_first_token or unqueued) < unqueued
            progress.note(call, client.pieces)
            ended += [call] * call.ended
            send_from = client.now() + _PAUSE_AFTER_ERROR if call.error else send_from
        progress.slots = max(progress.slots, len(progress.streaming))
        elapsed = client.now() - started
        if progress.is_enough and ended:
            if elapsed >= seconds:
                break
            if hopeless and elapsed >= seconds / 3:
                if progress.rate(ended, schedule.mean_output) < hopeless:
                    break
                hopeless = 0  # one early look is enough
        elif ended and (elapsed > request.run_timeout / 2 or (elapsed > seconds and _mostly_failed(ended))):
            break
    if progress.is_enough:
        rate = progress.rate(ended, schedule.mean_output)
    else:
        rate = sum(not call.error for call in ended) / elapsed
    # Waiting is intended here, so only errors are misses.
    return Reading.of(ended, rate, replace(request, time_to_first_token=None, time_per_output_token=None), client.now())


def _mostly_failed(ended: Sequence[Call]) -> bool:
    return statistics.fmean(bool(call.error) for call in ended[-2 * _LEAST_WAITING :]) > 0.9
