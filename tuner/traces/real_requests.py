"""Takes requests from a trace with their real text: for a load, for a replay, and for the checks of quality."""

import functools
import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from search_spaces.errors import InputError
from search_spaces.model.source import ModelSource
from search_spaces.timings import Turn
from search_spaces.traffic import Arrival, Traffic
from search_spaces.workload import TraceSource, Workload
from tuner.traces.bodies import Body, is_chat
from tuner.traces.forms import NO_TIMES
from tuner.traces.rows import TEMPLATE_TOKENS, Feature, Row
from tuner.traces.sample import Indices
from tuner.traces.tokens import TokenCounter
from tuner.traces.trace import Trace, read_trace

# A chat needs room for the words that set its pass apart, and for servers that render it a little differently.
_SPARE_CHAT_TOKENS = 16
_LEAST_SHARE_OF_TEXT = 0.7  # tokenizers differ by less
_MOST_REPLAYED_BYTES = 64 << 20
_LONGEST_SHARE = 1 / 8
_LEAST_SHARE = 1 / 4  # for the requests with tools, and for those with a schema, however rare they are
_SHORTEST_REPLY = 16  # a prompt fits if it leaves room for this much of its reply
_SPARES = 4  # candidates for each place, since some turn out to be repeats or too long


def with_real_prompt(
    arrival: Arrival, row: Row, counter: TokenCounter, context: int | None, send: str | None
) -> Arrival | None:
    """Returns the arrival with the row's request, counted for this model. None if a made-up prompt has to do."""
    if not (row.prompt and row.logged):
        return None
    body = _body_of(row, counter, send)
    count = counter.prompt_tokens(row.prompt, body) or arrival.input_tokens
    if context and count + spare_tokens(body) + arrival.output_tokens > context:
        return None  # it fits only by the log's own count
    if count < _LEAST_SHARE_OF_TEXT * row.input_tokens - TEMPLATE_TOKENS:
        return None  # the log lacks part of the prompt, such as an image or the earlier turns
    return Arrival(count, arrival.output_tokens, text=row.prompt.decode(), body=body)


def _body_of(row: Row, counter: TokenCounter, send: str | None) -> str | None:
    """Returns None for a request that goes as plain text."""
    assert row.logged
    as_text = send == "text" or (not send and row.logged.is_chat and counter.lacks_chat_template)
    return None if as_text else Body(row.logged).as_json()


def spare_tokens(body: str | None) -> int:
    return _SPARE_CHAT_TOKENS if is_chat(body) else 0


class RealTurns:
    """Gives the turns of a replay their logged requests, where the traffic's sample was sent as it was logged."""

    def __init__(self, traffic: Traffic | None, workload: Workload, folder: Path, model: ModelSource | None) -> None:
        self.notes: list[str] = []
        self._source = workload.trace if traffic and any(arrival.body for arrival in traffic.arrivals) else None
        self._context = workload.context
        self._folder = folder
        self._counter = TokenCounter(model)

    def of(self, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
        if not self._source:
            return turns
        try:
            rows = self._rows(turns)
        except InputError:
            self.notes = ["The trace's file is gone or has changed, so the replay's prompts were made up."]
            return turns
        size = made_up = 0
        real = []
        for turn, row in zip(turns, rows, strict=True):
            size += len(row.prompt)
            fits = size <= _MOST_REPLAYED_BYTES
            arrival = fits and with_real_prompt(turn.arrival, row, self._counter, self._context, self._source.send)
            made_up += bool(row.prompt and not arrival)
            real.append(replace(turn, arrival=arrival) if arrival else turn)
        if made_up:
            self.notes = [
                f"{made_up:,} of the replay's {len(turns):,} prompts were made up, as their text did not fit."
            ]
        return tuple(real)

    @functools.cached_property
    def _trace(self) -> Trace:
        assert self._source
        return read_trace(self._folder / Path(self._source.file).expanduser(), self._source, self._counter)

    def _rows(self, turns: tuple[Turn, ...]) -> list[Row]:
        trace, origins = self._trace, [turn.origin or 0 for turn in turns]
        lengths = [turn.arrival.input_tokens for turn in turns]
        if max(origins, default=0) >= len(trace) or trace.input_tokens[origins].tolist() != lengths:
            raise InputError(f"{trace.path} has changed")
        return trace.rows(origins)


def real_requests(
    trace: TraceSource, folder: Path, model: ModelSource | None, context: int | None, count: int, seed: int
) -> tuple[Arrival, ...]:
    """Returns up to `count` distinct requests with text: the longest, some with tools or a schema, and a spread.

    They are sorted by length. A reply is cut to the room that its prompt leaves in `context`.
    """
    counter = TokenCounter(model)
    source = trace.model_copy(update={"time": NO_TIMES, "time_unit": None, "session": None})
    read = read_trace(folder / Path(trace.file).expanduser(), source, counter)
    room = context - _SPARE_CHAT_TOKENS if context else np.inf
    fits = read.input_tokens + np.minimum(read.output_tokens, _SHORTEST_REPLY) <= room
    usable = np.flatnonzero(read.has(Feature.TEXT) & fits)
    usable = usable[np.argsort(-read.input_tokens[usable], kind="stable")]
    random = np.random.default_rng(seed)
    groups = [(usable, max(1, round(count * _LONGEST_SHARE)))]
    for feature in (Feature.TOOLS, Feature.SCHEMA):
        members = usable[read.has(feature)[usable]]
        share = max(_LEAST_SHARE, len(members) / max(1, len(usable)) / 2)
        groups.append((_spread(members, random), max(1, round(count * share))))
    groups.append((_spread(usable, random), count))
    chosen: dict[str | None, Arrival] = {}
    for candidates, places in groups:
        arrivals = _fitting(read, candidates, counter, room, places * _SPARES)
        new = (arrival for arrival in arrivals if arrival.body not in chosen)
        for arrival in itertools.islice(new, min(places, count - len(chosen))):
            chosen[arrival.body] = arrival
    return tuple(sorted(chosen.values(), key=lambda arrival: arrival.input_tokens))


def _spread(by_length: Indices, random: np.random.Generator) -> Indices:
    """Orders requests so that any number from the start are spread evenly over the lengths."""
    golden_ratio = (5**0.5 - 1) / 2
    places = ((random.random() + golden_ratio * np.arange(len(by_length))) % 1).argsort().argsort()
    return by_length.take(places)


def _fitting(trace: Trace, candidates: Indices, counter: TokenCounter, room: float, batch: int) -> Iterator[Arrival]:
    """Each batch reads the file again, so batches grow."""
    while len(candidates):
        indices, candidates, batch = candidates[:batch].tolist(), candidates[batch:], min(batch * _SPARES, 1 << 14)
        for index, row in zip(indices, trace.rows(indices), strict=True):
            text = row.prompt.decode()
            body = _body_of(row, counter, trace.source.send) or json.dumps({"prompt": text}, ensure_ascii=False)
            prompt = counter.prompt_tokens(row.prompt, body) or int(trace.input_tokens[index])
            reply = int(trace.output_tokens[index])
            if prompt + min(reply, _SHORTEST_REPLY) <= room:
                yield Arrival(prompt, int(min(reply, room - prompt)), text=text, body=body)
