"""Watches the requests of any load, and turns what it sees into spans for the fit of a step's time."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from search_spaces.timings import BusySpan
from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import ApiCall, Client

_SHORTEST_SPAN = 0.5  # seconds. The error at each end of a span is about one step
_RUNNING_STEPS = 2  # a stream is running unless the others have got this many tokens since its latest
_PAUSED_STEPS = 30  # and it was certainly paused if they have got this many
_MOST_SPANS = 200  # beyond this, neighbours are joined


@dataclass
class _Tally:
    """A span so far. It counts chunks, since how many tokens a chunk holds is known only when requests end."""

    seconds: float = 0
    streaming_seconds: float = 0  # the part of them with a running stream
    steps: float = 0
    lone_prompts: int = 0  # that were computed with no stream beside them
    chunks: int = 0
    prompt_context: float = 0  # the sum, over the chunks, of their prompt's length
    reply_context: float = 0  # and of the chunks before them
    busy_periods: int = 0
    started: list[ApiCall] = field(default_factory=list)
    is_spoilt: bool = False  # the server did work that we cannot count, or was idle

    def __add__(self, later: "_Tally") -> "_Tally":
        return _Tally(**{name: value + getattr(later, name) for name, value in vars(self).items()})


class Recorder:
    """A client that passes everything on to another."""

    def __init__(self, client: Client) -> None:
        self.slots = 1  # the most requests that streamed at once
        self.preempts = False
        self.token_chunks = client.token_chunks
        self.sent_tokens = 0  # of all prompts, less what they repeat
        self._client = client
        self._tallies: list[_Tally] = []
        self._tally = _Tally()
        self._noted_at = client.now()
        self._steps = 0.0
        self._step_seconds = math.inf  # lately
        self._streams: dict[ApiCall, tuple[int, float]] = {}  # each one's chunks, and the step when they last grew
        self._ended_tokens = 0
        self._ended_chunks = 0
        self._most_held = 0.0
        self._most_promised = 0  # with the whole of each reply

    @property
    def in_flight(self) -> Collection[ApiCall]:
        return self._client.in_flight

    def now(self) -> float:
        return self._client.now()

    def send(self, arrival: Arrival, due: float | None = None) -> ApiCall:
        was_idle = not self.in_flight
        call = self._client.send(arrival, due)
        if was_idle:
            self._noted_at = call.sent
            self._tally.busy_periods += 1
        self.sent_tokens += max(0, arrival.input_tokens - call.repeated_tokens)
        return call

    def wait(self, until: float) -> list[ApiCall]:
        if changed := self._client.wait(until):
            self._note(list(dict.fromkeys(changed)))
        self.token_chunks = self._client.token_chunks
        return changed

    def abandon(self) -> None:
        if self.in_flight:
            self._tally = _Tally(is_spoilt=True)  # the server may go on with them
        self._streams.clear()
        self._client.abandon()

    @property
    def tokens_per_chunk(self) -> float:
        return self._ended_tokens / self._ended_chunks if self._ended_chunks else 1

    @property
    def held_tokens(self) -> int:
        return round(self._most_held if self.preempts else self._most_promised)

    def reused_share(self) -> float:
        """Of the prompt tokens so far, the share that a prefix cache had, if there is one."""
        calls = [call for tally in self._tallies for call in tally.started]
        return sum(map(_reused, calls)) / max(1, sum(call.arrival.input_tokens for call in calls))

    def spans(self, *, caches: bool, in_parallel: bool, latency: float) -> list[BusySpan]:
        """In the order of time. If prompts run in parallel to the steps, the spans have only the steps."""
        size = math.ceil(len(self._tallies) / _MOST_SPANS) or 1
        spans = []
        for start in range(0, len(self._tallies), size):
            tally = sum(self._tallies[start : start + size], _Tally())
            scale = self.tokens_per_chunk
            context = scale * (tally.prompt_context + scale * tally.reply_context)
            if in_parallel:
                spans.append(BusySpan(tally.streaming_seconds, scale * tally.steps, scale * tally.chunks, context))
                continue
            seconds = tally.seconds - latency * tally.busy_periods
            steps = scale * tally.steps + tally.lone_prompts
            prompts = prompt_work(tally.started, caches=caches)
            spans.append(BusySpan(seconds, steps, scale * tally.chunks, context, len(tally.started), *prompts))
        return [span for span in spans if span.seconds > 0 and span.steps > 0]

    def _note(self, changed: Sequence[ApiCall]) -> None:
        """Counts the work since the last change, during which the same requests were streaming."""
        tally = self._tally
        seconds = self.now() - self._noted_at
        self._noted_at += seconds
        tally.seconds += seconds
        started = [call for call in changed if call.first is not None and call not in self._streams]
        tally.started += started
        tally.is_spoilt |= any(call.error or call.was_held for call in changed)
        if self._streams:
            tally.streaming_seconds += seconds
            self._count_steps(seconds)
        elif started:
            tally.lone_prompts += 1
        for call in started:
            self._streams[call] = (1, self._steps)
        for call in changed:
            was_streaming = call.ended and self._streams.pop(call, None) is not None
            if was_streaming and not call.error:
                self._ended_tokens += call.tokens - 1
                self._ended_chunks += call.token_chunks - 1
        self._note_size()
        # A span ends at a first token or when the server is idle, since no prompt is half computed then.
        if not self.in_flight and tally.is_spoilt:
            self._tally = _Tally()
        elif tally.seconds >= _SHORTEST_SPAN and (started or not self.in_flight):
            if not tally.is_spoilt:
                self._tallies.append(tally)
            self._tally = _Tally()

    def _count_steps(self, seconds: float) -> None:
        tally = self._tally
        grown = {call: new for call, (seen, _) in self._streams.items() if (new := call.token_chunks - seen)}
        steps = sum(grown.values()) / max(1, len({*grown, *self._running()}))
        self._steps += steps
        self._step_seconds = seconds / steps if steps >= 1 else self._step_seconds
        tally.steps += steps
        for call, chunks in grown.items():
            tally.chunks += chunks
            tally.prompt_context += chunks * call.arrival.input_tokens
            tally.reply_context += chunks * (call.token_chunks - chunks / 2)
            self._streams[call] = (call.token_chunks, self._steps)

    def _running(self) -> list[ApiCall]:
        return [call for call, (_, step) in self._streams.items() if self._steps - step < _RUNNING_STEPS]

    def _note_size(self) -> None:
        running = self._running()
        self.slots = max(self.slots, len(self._streams))
        self.preempts |= any(self._steps - step > _PAUSED_STEPS for _, step in self._streams.values())
        promised = sum(_own_prompt(call) + call.arrival.output_tokens for call in running)
        self._most_promised = max(self._most_promised, promised)
        # One that has just been preempted still counts as running, but was not in the latest step.
        latest = max((call.last or 0 for call in running), default=0)
        stepped = [call for call in running if latest - (call.last or 0) < self._step_seconds / 2]
        held = sum(_own_prompt(call) + self.tokens_per_chunk * call.token_chunks for call in stepped)
        self._most_held = max(self._most_held, held)


def prompt_work(calls: Sequence[ApiCall], *, caches: bool) -> tuple[float, float]:
    """The tokens that were computed for these prompts, and the sum of their positions."""
    lengths = [(call.arrival.input_tokens, _reused(call) if caches else 0) for call in calls]
    return sum(whole - cached for whole, cached in lengths), sum(whole**2 - cached**2 for whole, cached in lengths) / 2


def _own_prompt(call: ApiCall) -> int:
    """A prefix may be stored once for all who share it."""
    return call.arrival.input_tokens - _reused(call)


def _reused(call: ApiCall) -> int:
    reused = call.repeated_tokens if call.cached_tokens is None else call.cached_tokens
    return min(reused, call.arrival.input_tokens - 1)
