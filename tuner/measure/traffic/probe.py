"""Finds from outside how long a server's steps take, and how much it holds.

The loads of the capacity search give most of the timings. The probe adds what they cannot tell apart: prompts alone,
steps without prompts at each batch size and at long contexts, and a prompt beside a running stream.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from search_spaces.timings import BusySpan, Timings
from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import ApiCall, Client, complete
from tuner.measure.traffic.loads import MOST_IN_FLIGHT, hang_up
from tuner.measure.traffic.recorder import Recorder
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.schedule import percentile

_SHORT_PROMPT = 4
_FULL_AFTER_STEPS = 5  # a request that has not started while the others got this many tokens has found no room
_FULL_AFTER_SECONDS = 0.3
_CACHE_HIT = 0.5  # a repeated prompt was cached if it took under this share of the time
_SHORTEST_MARKER = 96  # in tokens, since caches keep only whole blocks
_AT_ONCE = 1.3  # prompts ran in parallel if several took at most this many times as long as one
_SLOW_STEP = 1.6  # a step that took this many times the usual had part of a prompt in it
_WHOLE_PROMPT = 0.8  # a step with this share of the time of a prompt had all of it
_LONGEST_BYSTANDER = 256  # in tokens
_FEWEST_FILLERS = 4
_WORTH_TIMING = 1.5  # the factor by which a new length must exceed one that has been timed
_MOST_TRIES = 3
_POLL_SECONDS = 0.02
_JITTER = 0.002  # of the client's clock readings, in seconds


@dataclass(frozen=True)
class _Effort:
    seconds: float  # for each part of the probe that can be cut down
    batch_seconds: float  # after this, no larger batch is tried
    filling_seconds: float  # for the prompts that are to fill the KV pool
    growth: int  # the factor from one batch size to the next
    steps: int  # that are timed at each batch size


_QUICK = _Effort(seconds=0.4, batch_seconds=1.5, filling_seconds=0.8, growth=4, steps=8)
_THOROUGH = _Effort(seconds=1.5, batch_seconds=60, filling_seconds=15, growth=2, steps=16)


@dataclass(frozen=True)
class _Batch:
    """Equal requests that were sent together, as they stood when the first of them ended."""

    calls: Sequence[ApiCall]
    streaming: int
    steps: BusySpan | None  # those since the last request began, if there were enough

    @property
    def was_too_large(self) -> bool:
        return self.streaming < len(self.calls)

    @property
    def was_held(self) -> bool:
        return any(call.was_held for call in self.calls)


def probe(client: Client, request: TrafficRequest) -> Timings | None:
    """The probe by itself, with no other load to learn from."""
    return Probe(client, request).timings()


class Probe:
    """Send other loads through `client`, and then ask for `timings`."""

    def __init__(
        self, client: Client, request: TrafficRequest, longest_call: ApiCall | None = None, latency: float = 0
    ) -> None:
        """`longest_call` is the longest request, if it has been sent alone. `latency` is the network's."""
        self.client = Recorder(client)
        self._longest = request.longest_of_all
        self._context = self._longest.input_tokens + self._longest.output_tokens
        self._longest_call = longest_call
        self._latency = latency
        effort = _QUICK if request.is_search else _THOROUGH
        self._effort = replace(
            effort,
            seconds=min(effort.seconds, request.run_timeout / 50),
            batch_seconds=min(effort.batch_seconds, request.run_timeout / 10),
            filling_seconds=min(effort.filling_seconds, request.run_timeout / 20),
        )
        lengths = [arrival.input_tokens for arrival in request.arrivals]
        self._usual_prompt = round(statistics.median(lengths))
        self._long_prompt = round(percentile(lengths, 0.95))
        self._spans: list[BusySpan] = []
        self._prompt_seconds: dict[int, float] = {}  # alone, by their length
        self._markers: list[tuple[ApiCall, int]] = []  # each with the tokens that had been sent before it
        self._leave_marker()

    def timings(self) -> Timings | None:
        """None if no step could be timed, as when each reply comes in one chunk."""
        recorder = self.client
        hang_up(recorder)
        reused_share = recorder.reused_share()
        self._leave_marker()
        self._time_lone_prompts()
        step_seconds = self._time_batches()
        if step_seconds is None or not self._prompt_seconds:
            return None
        chunk = self._prompt_chunk(step_seconds) if recorder.slots > 1 else None
        is_pool_full, in_parallel = self._fill_pool(chunk) if recorder.slots > 1 else (False, False)
        recorder.preempts &= not in_parallel  # streams that share no steps may differ in speed
        self._leave_marker()
        by_caching = {
            caches: recorder.spans(caches=caches, in_parallel=in_parallel, latency=self._latency)
            for caches in (False, True)
        }
        cached_tokens = self._cached_tokens()
        return Timings(
            spans=(*by_caching[cached_tokens > 0], *self._spans),
            slots=recorder.slots,
            pool_tokens=recorder.held_tokens if is_pool_full or recorder.preempts else None,
            held_tokens=max(recorder.held_tokens, self._context),
            prompt_chunk=None if in_parallel else chunk,
            cached_tokens=cached_tokens,
            latency=self._latency,
            prompts_in_parallel=in_parallel,
            preempts=recorder.preempts,
            reused_share=reused_share if cached_tokens else 0,
        )

    def _first_token_seconds(self, call: ApiCall) -> float:
        """The server's own part of the wait. It is infinite if the call tells nothing."""
        if call.first is None or call.error or call.was_throttled:
            return math.inf
        return max(call.first - call.sent - self._latency, _JITTER / 10)

    def _time_lone_prompts(self) -> None:
        longest = self._longest.input_tokens
        for length in sorted({min(_SHORT_PROMPT, longest), self._usual_prompt, self._long_prompt, longest}):
            calls = [call for call, _ in self._markers if call.arrival.input_tokens == length]
            if length == longest:
                calls.append(self._longest_call or complete(self.client, self._longest))
                self._spans += filter(None, [self._steps_of(calls[-1], 1)])
            self._time_lone_prompt(length, calls)

    def _time_lone_prompt(self, length: int, earlier: Sequence[ApiCall] = ()) -> None:
        times = [seconds for seconds in map(self._first_token_seconds, earlier) if seconds < math.inf]
        for _ in range(_MOST_TRIES - len(times)):
            if times and min(times) * (len(times) + 1) > self._effort.seconds:
                break
            times.append(self._first_token_seconds(complete(self.client, Arrival(length, 1))))
        if times and (seconds := statistics.median_low(times)) < math.inf:
            self._prompt_seconds[length] = seconds
            self._spans.append(BusySpan(seconds, 1, prompts=1, prompt_tokens=length, prompt_pairs=length**2 / 2))

    def _time_batches(self) -> float | None:
        """Times ever larger batches of short prompts, until one does not fit. Returns the time of a lone step."""
        prompt = min(_SHORT_PROMPT, self._longest.input_tokens)
        deadline = self.client.now() + self._effort.batch_seconds
        step_seconds = None
        size = 1
        while size <= MOST_IN_FLIGHT:
            batch = self._batch(size, prompt, steps_to_start=1)
            if batch.steps:
                self._spans.append(batch.steps)
                step_seconds = step_seconds or batch.steps.seconds / batch.steps.steps
            if batch.was_too_large or not batch.steps or self.client.now() > deadline:
                break
            # The other loads may have shown the largest batch already. One more than that settles it.
            seen = self.client.slots
            larger = min(size * self._effort.growth, max(MOST_IN_FLIGHT, size + 1))
            size = min(larger, seen + 1) if size < seen else larger
        return step_seconds

    def _fill_pool(self, chunk: int | None) -> tuple[bool, bool]:
        """Sends long prompts together. Returns whether they filled the pool, and whether they ran in parallel."""
        seconds = self._effort.filling_seconds
        slots = self.client.slots
        timed = self._filling_prompt()
        size = min(slots, max(2, int(seconds / self._prompt_seconds[timed])))
        steps_to_start = math.ceil(timed / (chunk or timed))
        prompt = min(timed, max(self._context // 2, self._context - size * steps_to_start - 2 * self._effort.steps))
        batch = self._batch(size, prompt, steps_to_start)
        self._spans += filter(None, [batch.steps])
        least = min(self._prompt_seconds.values())
        alone = least + (self._prompt_seconds[timed] - least) * prompt / timed
        usual = statistics.median_high(map(self._first_token_seconds, batch.calls))
        is_full = batch.was_too_large and batch.steps is not None and not batch.was_held
        # If the server has run requests whose whole replies would not have fitted, it reserves no room for them.
        too_much = (batch.streaming + 1) * (prompt + batch.calls[0].arrival.output_tokens)
        self.client.preempts |= is_full and self.client.held_tokens > too_much
        return is_full, usual < _AT_ONCE * alone + _JITTER and not batch.was_held

    def _filling_prompt(self) -> int:
        """A timed length, with which the time allows the most tokens in all slots."""
        seconds = self._effort.filling_seconds
        slots = self.client.slots
        timed = self._affordable_prompt(seconds / min(slots, _FEWEST_FILLERS))
        longest = max(self._prompt_seconds)
        affordable = int(seconds / slots * longest / self._prompt_seconds[longest])
        # Long replies fill a pool too, so a prompt stands for a request that is halfway through its reply.
        wanted = min(affordable, (self._longest.input_tokens + self._context) // 2)
        if wanted > _WORTH_TIMING * timed:
            self._time_lone_prompt(wanted)
        return max(timed, wanted) if wanted in self._prompt_seconds else timed

    def _affordable_prompt(self, seconds: float) -> int:
        """The longest of the timed prompts that takes at most so long, but no shorter than the usual."""
        fitting = [length for length, took in self._prompt_seconds.items() if took <= seconds]
        usual = min(self._prompt_seconds, key=lambda length: abs(length - self._usual_prompt))
        return max([usual, *fitting])

    def _batch(self, size: int, prompt: int, steps_to_start: int) -> _Batch:
        """Replies must last while the other requests start, and some steps longer. They grow until they do.

        `steps_to_start` is what one prompt needs.
        """
        client = self.client
        room = self._context - prompt
        reply = min(room, size * steps_to_start + self._effort.steps + 2)
        for _ in range(_MOST_TRIES):
            calls = [client.send(Arrival(prompt, reply)) for _ in range(size)]
            while not self._has_shown_enough(calls, steps_to_start):
                client.wait(client.now() + _POLL_SECONDS)
            batch = self._as_it_stands(calls)
            hang_up(client)
            is_settled = batch.steps and not (batch.was_too_large and batch.was_held)
            if is_settled or reply == room or any(call.error for call in calls):
                break
            reply = min(room, 3 * reply)
        return batch

    def _has_shown_enough(self, calls: Sequence[ApiCall], steps_to_start: int) -> bool:
        if any(call.ended for call in calls):
            return True
        begun = [call for call in calls if call.first is not None]
        steps = min((call.token_chunks for call in begun), default=0) - self._effort.steps
        if len(begun) == len(calls):
            return steps > 0
        waited = self.client.now() - max((call.first or 0 for call in begun), default=0)
        return steps > 2 * steps_to_start and waited > _FULL_AFTER_SECONDS and not any(call.was_held for call in calls)

    def _as_it_stands(self, calls: Sequence[ApiCall]) -> _Batch:
        ended_at = min((call.last or math.inf for call in calls if call.ended), default=math.inf)
        begun = [call for call in calls if call.first is not None and call.first < ended_at]
        if not begun or any(call.error for call in calls):
            return _Batch(calls, 0, None)
        newest = max(begun, key=lambda call: call.first or 0)
        steps = self._steps_of(newest, len(begun))
        if steps and steps.steps < _FULL_AFTER_STEPS and newest.token_chunks < newest.arrival.output_tokens:
            steps = None
        return _Batch(calls, len(begun), steps)

    def _steps_of(self, call: ApiCall, streams: int) -> BusySpan | None:
        """The steps since this call's first token, each of which decoded so many streams like it."""
        if call.first is None or call.last is None or call.token_chunks < 3 or call.last <= call.first or call.error:
            return None
        steps = call.tokens - call.with_first if call.ended else (call.token_chunks - 1) * self.client.tokens_per_chunk
        if steps < call.with_first:
            return None  # the server kept most tokens back
        decoded = streams * steps
        return BusySpan(call.last - call.first, steps, decoded, decoded * (call.arrival.input_tokens + steps / 2))

    def _prompt_chunk(self, step_seconds: float) -> int | None:
        """A running stream slows down in each step that has a part of a new prompt."""
        client = self.client
        length = self._affordable_prompt(2 * self._effort.seconds)
        steps = self._effort.steps + math.ceil(2 * self._prompt_seconds[length] / step_seconds)
        most = min(self._context - 1, _LONGEST_BYSTANDER)
        is_paced = any(marker.was_held for marker, _ in self._markers)  # then the stream must outlast a pause too
        stream = client.send(Arrival(1, most if is_paced else min(steps, most)))
        while stream.first is None and not stream.ended:
            client.wait(client.now() + 1)
        prompt = client.send(Arrival(length, 1))
        moments = [stream.last or 0]
        while not prompt.ended and not stream.ended:
            client.wait(client.now() + max(step_seconds / 2, _JITTER / 2))
            if stream.last and stream.last > moments[-1]:
                moments.append(stream.last)
        hang_up(client)
        if prompt.was_throttled or (prompt.was_held and stream.ended):
            return None
        gaps = [later - earlier for earlier, later in itertools.pairwise(moments) if later > prompt.sent]
        slow = [gap for gap in gaps if gap > _SLOW_STEP * step_seconds]
        if len(slow) < 2 and len(gaps) > _FULL_AFTER_STEPS and sum(slow) < sum(gaps) / 2:
            return math.ceil(length / len(gaps))  # the parts are too small to slow a step
        if not slow:
            return None
        share = statistics.median_high(slow) / max(sum(slow), self._prompt_seconds[length])
        return math.ceil(length * share) if share < _WHOLE_PROMPT else None

    def _leave_marker(self) -> None:
        """Sends a prompt that is sent again at the end, to see how long the prefix cache keeps it."""
        length = min(max(self._usual_prompt, _SHORTEST_MARKER), self._longest.input_tokens)
        block = -1 - len(self._markers)  # no trace has these ids
        sent_before = self.client.sent_tokens
        self._markers.append((complete(self.client, Arrival(length, 1, prefix=((block, length),))), sent_before))

    def _cached_tokens(self) -> int:
        uncached = min(self._first_token_seconds(call) for call, _ in self._markers)
        least = min(self._prompt_seconds.values())
        sent = self.client.sent_tokens
        # Sending the older ones again may push the newest out, so the newest goes first.
        kept = 0
        for marker, sent_before in reversed(self._markers):
            again = complete(self.client, marker.arrival)
            if again.cached_tokens is not None:
                is_hit = again.cached_tokens >= _CACHE_HIT * marker.arrival.input_tokens
            else:
                is_hit = self._first_token_seconds(again) + _JITTER < least + _CACHE_HIT * (uncached - least) < math.inf
            if not is_hit:
                break
            kept = max(sent - sent_before, self.client.held_tokens)
        return kept
