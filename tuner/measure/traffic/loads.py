"""The three loads: one request at a time, an open loop at a given rate, and saturation."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from compile_backends.harness import Report
from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import ApiCall, Client, complete
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.schedule import Schedule, Stretch, percentile

MOST_IN_FLIGHT = 2048
_LEAST_WAITING = 4
_LEAST_STARTS = 8  # a rate is taken from at least this many first tokens
_PAUSE_AFTER_ERROR = 0.02
_HOPELESS = 0.7  # below this share of the throughput to beat, an early estimate is enough to give up
_RAMP_UP = 4  # it takes this many lone first tokens until the load has grown to what a server can take
_CHECK_SECONDS = 0.1  # how often to check whether an open loop has passed or failed
_OVERDUE = 3  # stop waiting for a first token at this multiple of its limit
_SETTLE_SECONDS = 0.005  # lets a server free its last slot before the next request
_Z_95 = 1.96
_SECTIONS = 8  # a load is cut into this many parts, which are nearly independent of each other


@dataclass(frozen=True)
class LoadResult:
    """The calls of one load, judged against the limits."""

    rate: float  # requests a second
    good: Sequence[bool]  # whether each request kept every limit, in the order of sending
    passed: bool  # whether the wanted share of them did
    time_to_first_token: float | None  # both latencies are the attainment's percentile
    time_per_output_token: float | None
    errors: Counter[str]
    lateness: float  # how late the client sent requests, at the same percentile
    # What a request counts for as evidence. It is far below 1 if a few long replies are much of the traffic's work.
    weight: float = 1

    @staticmethod
    def of(calls: Sequence[ApiCall], rate: float, request: TrafficRequest, now: float) -> "LoadResult":
        """A call that is still in flight counts as a miss, with the latencies that it has reached."""
        if 2 * sum(bool(call.suspected_fault) for call in calls) > sum(bool(call.tokens) for call in calls):
            calls = [replace(call, error=call.error or call.suspected_fault) for call in calls]
        errorless = [call for call in calls if not call.error]
        first_token_times = [(now if call.first is None else call.first) - call.due for call in errorless]
        per_token_times = [each for call in errorless if (each := call.time_per_output_token) is not None]
        good = [call.is_good(request) for call in calls]
        replies = [arrival.output_tokens for arrival in request.arrivals or [call.arrival for call in calls]]
        return LoadResult(
            rate,
            good,
            sum(good) >= request.attainment * len(good) - 1e-9,
            percentile(first_token_times, request.attainment) if first_token_times else None,
            percentile(per_token_times, request.attainment) if per_token_times else None,
            Counter(call.error for call in calls if call.error),
            percentile([call.sent - call.due for call in calls], request.attainment),
            sum(replies) ** 2 / len(replies) / sum(reply**2 for reply in replies),  # Kish's effective sample size
        )

    @property
    def attainment(self) -> float:
        return sum(self.good) / len(self.good)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the attainment, widened for heavy tails, and as far as misses came in clusters."""
        share = self.attainment
        count = self.weight * len(self.good)
        if 0 < share < 1 and (size := len(self.good) // _SECTIONS):
            shares = [sum(self.good[n * size : (n + 1) * size]) / size for n in range(_SECTIONS)]
            variance = sum((each - share) ** 2 for each in shares) / (_SECTIONS - 1) / _SECTIONS
            count = min(count, share * (1 - share) / variance) if variance else count
        spread = _Z_95 * math.sqrt(share * (1 - share) * count + _Z_95**2 / 4)
        low, high = ((share * count + _Z_95**2 / 2 + side) / (count + _Z_95**2) for side in (-spread, spread))
        return max(0.0, min(low, share)), min(1.0, max(high, share))

    def notes(self) -> list[str]:
        notes = []
        if self.errors:
            notes.append(f"Of {len(self.good)} requests, {listed(self.errors)}. They count as misses.")
        if self.lateness > max(0.02, 0.1 * (self.time_to_first_token or 0)):
            notes.append(
                f"The load's client was the bottleneck: it sent requests up to {self.lateness:.2f} s late, "
                "and the latencies include that. The server may do more."
            )
        return notes

    def report(self) -> Report:
        low, high = self.interval
        return Report(
            time_to_first_token=self.time_to_first_token,
            time_per_output_token=self.time_per_output_token,
            attainment=self.attainment,
            attainment_low=low,
            attainment_high=high,
        )

    def row(self) -> dict[str, float | None]:
        """An entry of the report's `loads`."""
        return {
            "rate": self.rate,
            "attainment": self.attainment,
            "time_to_first_token": self.time_to_first_token,
            "time_per_output_token": self.time_per_output_token,
            "requests": len(self.good),
        }


def listed(errors: Counter[str]) -> str:
    return ", and ".join(f"{count} got {error}" for error, count in errors.most_common())


def hang_up(client: Client) -> None:
    """Ends every call, and waits for the server: some first finish the requests that they have been hung up on."""
    client.abandon()
    complete(client, Arrival(1, 1))


def one_at_a_time(client: Client, schedule: Schedule, request: TrafficRequest, seconds: float, most: int) -> LoadResult:
    """The lightest load there is: nothing ever queues."""
    arrivals = schedule.endless()
    calls: list[ApiCall] = []
    started = client.now()
    while not calls or (len(calls) < most and client.now() - started < seconds):
        calls.append(complete(client, next(arrivals)))
    return LoadResult.of(calls, len(calls) / (client.now() - started), request, client.now())


def open_loop(
    client: Client, request: TrafficRequest, rate: float, parts: Sequence[Stretch], *, skip_idle: bool
) -> LoadResult:
    """Sends each request when it is due, whatever the server is doing.

    Of the three parts only the second counts. The first brings the server to its usual state, and the third keeps up
    the load until the counted requests have ended. With `skip_idle`, the next request is due at once when the server
    has nothing to do, which saves time and leaves every queue as it would have been.
    """
    before, counted, after = parts
    pending = [*before, *counted, *after][::-1]
    calls: list[ApiCall] = []
    due = checked_at = client.now()
    many_misses = 3 + 4 * (1 - request.attainment) * len(counted)
    while len(client.in_flight) < MOST_IN_FLIGHT:
        if pending and skip_idle and not client.in_flight:
            due = min(due, client.now() + _SETTLE_SECONDS)
        client.wait(min(due if pending else math.inf, client.now() + _CHECK_SECONDS))
        while pending and due <= client.now():
            calls.append(client.send(pending.pop()[1], due))
            due += pending[-1][0] / rate if pending else 0
        if (now := client.now()) - checked_at >= _CHECK_SECONDS:
            checked_at = now
            judged = calls[len(before) : len(before) + len(counted)]
            decided = [call for call in judged if call.ended or _is_overdue(call, request, now)]
            if len(decided) == len(counted) or sum(not call.is_good(request) for call in decided) > many_misses:
                break
    else:
        decided = calls
    client.abandon()
    return LoadResult.of(decided, rate, request, client.now())


def _is_overdue(call: ApiCall, request: TrafficRequest, now: float) -> bool:
    return call.first is None and now - call.due > _OVERDUE * (request.time_to_first_token or math.inf)


@dataclass
class _Progress:
    """Follows the requests as they start and end."""

    marks: list[tuple[float, int]] = field(default_factory=list)  # each first token's time, and all chunks by then
    streaming: set[ApiCall] = field(default_factory=set)
    slots: int = 1  # the most requests that have streamed at once

    def note(self, call: ApiCall, token_chunks: int) -> None:
        if call.first is not None and call not in self.streaming:
            self.marks.append((call.first, token_chunks))
            self.streaming.add(call)
        if call.ended:
            self.streaming.discard(call)

    @property
    def is_enough(self) -> bool:
        return len(self.marks) >= self.slots + max(self.slots, _LEAST_STARTS)

    def rate(self, ended: Sequence[ApiCall], mean_output: float) -> float:
        """Requests a second that succeed, once the slots are full."""
        marks = self.marks[self.slots - 1 :]
        # Equal requests move in waves, so a span is a multiple of the number of slots.
        span = max(1, len(marks) * 7 // 8 // self.slots) * self.slots
        pairs = list(zip(marks, marks[span:], strict=False))
        seconds = statistics.fmean(end[0] - start[0] for start, end in pairs)
        token_chunks = statistics.fmean(end[1] - start[1] for start, end in pairs)
        good = [call for call in ended if not call.error]
        good_tokens = sum(call.arrival.output_tokens for call in good)
        tokens = token_chunks * good_tokens / max(1, sum(call.token_chunks for call in ended))
        started = span * len(good) / max(1, sum(call.first is not None for call in ended))
        # A short span holds more than its share of either prefill or decoding, so count the requests by both.
        return (started + tokens / mean_output) / 2 / seconds


def saturate(
    client: Client, schedule: Schedule, request: TrafficRequest, alone: LoadResult, seconds: float
) -> LoadResult:
    """Measures the most that a server can do, by always keeping some requests waiting for it.

    It runs for `seconds`, and then until every slot has been reused. The last requests are left in flight. A budget of
    time does not shorten that, since a rate from before the slots are full is far too low.
    """
    arrivals = schedule.endless()
    progress = _Progress()
    ended: list[ApiCall] = []
    started = send_from = client.now()
    least_waiting = _LEAST_WAITING
    unqueued = 2 * (alone.time_to_first_token or 0)
    # Waiting is intended here, so only errors are misses.
    without_limits = replace(request, time_to_first_token=None, time_per_output_token=None)
    hopeless = _HOPELESS * (request.give_up_below or 0) / schedule.mean_output
    while True:
        wanted = len(progress.streaming) + max(least_waiting, len(progress.streaming) // 4)
        while len(client.in_flight) < min(wanted, MOST_IN_FLIGHT) and client.now() >= send_from:
            client.send(next(arrivals))
        for call in client.wait(client.now() + _PAUSE_AFTER_ERROR):
            if call not in progress.streaming and (call.time_to_first_token or unqueued) < unqueued:
                least_waiting += 1  # it did not queue, so the server may have room for more
            progress.note(call, client.token_chunks)
            if call.ended:
                ended.append(call)
            if call.error:
                send_from = client.now() + _PAUSE_AFTER_ERROR
        progress.slots = max(progress.slots, len(progress.streaming))
        elapsed = client.now() - started
        # Requests start fastest while slots are free, so a slow server need not fill them to show that it has lost.
        most_starts = len(progress.marks) + _LEAST_WAITING
        has_ramped_up = elapsed >= max(seconds / 2, _RAMP_UP * unqueued)
        if has_ramped_up and 2 * most_starts < hopeless * elapsed and not any(call.error for call in ended):
            return LoadResult.of([*ended, *client.in_flight], most_starts / elapsed, without_limits, client.now())
        if progress.is_enough and ended:
            if elapsed >= seconds:
                break
            if hopeless and elapsed >= seconds / 3:
                if progress.rate(ended, schedule.mean_output) < hopeless:
                    break
                hopeless = 0  # check this only once
        elif ended and (elapsed > request.patience_seconds or (elapsed > seconds and _mostly_failed(ended))):
            break
    if progress.is_enough:
        rate = progress.rate(ended, schedule.mean_output)
    else:
        rate = sum(not call.error for call in ended) / elapsed
    return LoadResult.of(ended, rate, without_limits, client.now())


def _mostly_failed(ended: Sequence[ApiCall]) -> bool:
    return statistics.fmean(bool(call.error) for call in ended[-2 * _LEAST_WAITING :]) > 0.9
