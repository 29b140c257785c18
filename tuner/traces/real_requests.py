"""Chooses the few requests of a file on which the quality of replies is checked."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from search_spaces.model.source import ModelSource
from search_spaces.traffic import Arrival
from search_spaces.workload import TraceSource
from tuner.traces.bodies import Body
from tuner.traces.forms import NO_TIMES
from tuner.traces.rows import Feature
from tuner.traces.sample import Indices
from tuner.traces.tokens import TokenCounter
from tuner.traces.trace import Trace, read_trace

_LONGEST_SHARE = 1 / 8
_LEAST_SHARE = 1 / 4  # for the requests with tools, and for those with a schema, however rare they are
_SHORTEST_REPLY = 16  # a prompt fits if it leaves room for this much of its reply
_SPARES = 4  # candidates for each place, since some turn out to be repeats or too long


def real_requests(
    trace: TraceSource, folder: Path, model: ModelSource | None, context: int | None, count: int, seed: int
) -> tuple[Arrival, ...]:
    """Returns up to `count` distinct requests with text: the longest, some with tools or a schema, and a spread.

    They are sorted by length. A reply is cut to the room that its prompt leaves in `context`.
    """
    counter = TokenCounter(model)
    source = trace.model_copy(update={"time": NO_TIMES, "time_unit": None, "session": None})
    read = read_trace(folder / Path(trace.file).expanduser(), source, counter)
    room = context or np.inf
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
            assert row.logged
            body = Body(row.logged).as_json()
            prompt = counter.prompt_tokens(row.prompt, body) or int(trace.input_tokens[index])
            reply = int(trace.output_tokens[index])
            if prompt + min(reply, _SHORTEST_REPLY) <= room:
                yield Arrival(prompt, int(min(reply, room - prompt)), text=row.prompt.decode(), body=body)
