"""Turns the workload of a served study into the traffic that its trials send."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from search_spaces.errors import FieldError, InputError
from search_spaces.model.source import ModelSource, model_context
from search_spaces.traffic import Arrival, Traffic
from search_spaces.workload import UNREAD, RequestLengths, Workload, apportion
from tuner.fleet.demand import NONE, Demand, PrefixTree
from tuner.traces.arrival_times import MINUTE, busy_gaps, peak_rate
from tuner.traces.prefixes import Blocks, SharedTokens
from tuner.traces.real_requests import spare_tokens, with_real_prompt
from tuner.traces.rows import Row
from tuner.traces.sample import SAMPLE_SIZE, Indices, Lengths, balanced, draw
from tuner.traces.scaling import at_rate, busiest_part, check_rate
from tuner.traces.summary import rate_notes
from tuner.traces.tokens import TokenCounter
from tuner.traces.trace import Trace, read_trace

_MOST_TEXT_BYTES = 4 << 20  # stored studies were drawn with this, and are compared with a new draw
_MOST_LOGGED_BYTES = 16 << 20
_BANDS = (0.25, 0.5, 0.75, 0.95)  # the mix has a shape for the prompts between each two of these quantiles
_SHAPES_DRAWN = 2000
_NOTABLE_SHARE = 0.05


def resolve_traffic(
    workload: Workload, folder: Path, model: ModelSource | None, seed: int, context: int | None = None
) -> tuple[Traffic, Workload]:
    """Returns the traffic, and the workload to store: it needs no file, and its shapes and context size the memory.

    `context` is the model's, where the study has stretched it beyond what its config says.
    """
    context = context or model_context(model)
    random = np.random.default_rng(seed)
    check_rate(workload.rate or 0)
    if workload.trace is None:
        return _of_shapes(workload, context, random), workload
    counter = TokenCounter(model)
    try:
        trace = read_trace(folder / Path(workload.trace.file).expanduser(), workload.trace, counter)
        return _of_trace(workload, trace, counter, context, random)
    except InputError as error:
        raise FieldError(("workload", "trace"), str(error)) from None


def read_demand(
    workload: Workload, folder: Path, model: ModelSource | None, seed: int, context: int | None = None
) -> Demand:
    """Returns every request that a fleet must serve. Its `rate` is 0 if neither workload nor trace gives one."""
    return at_rate(recorded_demand(workload, folder, model, seed, context), workload.rate, seed)


def recorded_demand(
    workload: Workload,
    folder: Path,
    model: ModelSource | None,
    seed: int,
    context: int | None = None,
    notes: list[str] | None = None,
) -> Demand:
    """The requests at the trace's own times, whatever the workload's rate. Adds to `notes` what it left out."""
    notes = [] if notes is None else notes
    context = context or model_context(model)
    random = np.random.default_rng(seed)
    if workload.trace is None:
        return _all_of_shapes(workload)
    try:
        trace = read_trace(folder / Path(workload.trace.file).expanduser(), workload.trace, TokenCounter(model))
        limit = min(filter(None, (workload.max_context, context)), default=None)
        notes += trace.notes
        fitting = _fitting(trace, limit, "the model's context" if limit == context else "`max_context`", notes)
    except InputError as error:
        raise FieldError(("workload", "trace"), str(error)) from None
    return _all_of_trace(trace, fitting, random)


def _all_of_shapes(workload: Workload) -> Demand:
    requests = workload.requests
    total = sum(request.weight for request in requests)
    counts = apportion(max(_SHAPES_DRAWN, len(requests)), [request.weight / total for request in requests])
    inputs, outputs = np.array([(each.input_tokens, each.output_tokens) for each in requests], np.int32).T
    demand = Demand.of(np.zeros(sum(counts)), inputs.repeat(counts), outputs.repeat(counts))
    if not workload.shared_prefix_tokens:
        return demand
    tree = PrefixTree(np.array([NONE], np.int32), np.array([workload.shared_prefix_tokens], np.int32))
    return replace(demand, prefixes=np.zeros(len(demand), np.int32), tree=tree)


def _all_of_trace(trace: Trace, fitting: Indices, random: np.random.Generator) -> Demand:
    times = trace.times
    if rate := peak_rate(times):
        if trace.has_whole_minutes:
            times = np.sort(times - (times + 1e-3) % MINUTE + MINUTE * random.random(len(times)))
        elif np.all(times % 1 == 0) and np.any(np.diff(times) == 0):  # a log in whole seconds
            times = np.sort(times + random.random(len(times)))
        is_fitting = np.isin(trace.timed, fitting, kind="table")
    if rate and is_fitting.any():
        chosen, times = trace.timed[is_fitting].astype(np.intp), times[is_fitting] - times[0]
    else:
        chosen, times, rate = fitting, np.zeros(len(fitting)), 0
    demand = Demand.of(times, trace.input_tokens[chosen], trace.output_tokens[chosen], rate)
    demand = replace(demand, origins=chosen.astype(np.int32))
    if trace.sessions is not None and rate:
        demand = replace(demand, sessions=trace.sessions[chosen])
    if trace.prefixes is not None:
        demand = replace(demand, prefixes=trace.prefixes[chosen], tree=trace.tree)
    return busiest_part(demand)


def _of_shapes(workload: Workload, context: int | None, random: np.random.Generator) -> Traffic:
    requests = workload.requests
    if context and (longest := max(request.tokens for request in requests)) > context:
        raise FieldError(("workload",), f"a request has {longest:,} tokens, and the model's context is {context:,}")
    total = sum(request.weight for request in requests)
    counts = apportion(max(SAMPLE_SIZE, len(requests)), [request.weight / total for request in requests])
    lengths = np.repeat([(request.input_tokens, request.output_tokens) for request in requests], counts, axis=0)
    prefix = ((0, workload.shared_prefix_tokens),) if workload.shared_prefix_tokens else ()
    ordered = lengths[balanced(np.arange(len(lengths)), lengths, random)].tolist()
    return Traffic(tuple(Arrival(prompt, reply, prefix=prefix) for prompt, reply in ordered), workload.rate)


def _of_trace(
    workload: Workload, trace: Trace, counter: TokenCounter, context: int | None, random: np.random.Generator
) -> tuple[Traffic, Workload]:
    notes = [*trace.notes, *([] if workload.rate else rate_notes(trace))]
    if workload.requests != UNREAD:
        notes.append("The shapes under `workload.requests` are replaced by those of the trace.")
    limit = min(filter(None, (workload.max_context, context)), default=None)
    fitting = _fitting(trace, limit, "the model's context" if limit == context else "`max_context`", notes)
    lengths = np.column_stack([trace.input_tokens[fitting], trace.output_tokens[fitting]])
    chosen = draw(lengths, None if trace.sort_keys is None else trace.sort_keys[fitting], random)
    rows, sample = trace.rows(fitting[chosen].tolist()), lengths[chosen]
    real = _real_prompts(rows, sample, counter, limit, trace.source.send, notes)
    blocks = Blocks.of(rows, sample[:, 0].tolist())
    notes += _sharing_notes(blocks, sample, trace)
    # Times without seconds show no bursts, so arrivals are then random.
    bursts = None if trace.has_whole_minutes else busy_gaps(trace.times, len(rows), random)
    gaps: Sequence[float | None] = bursts or [None] * len(rows)
    arrivals = tuple(
        replace(arrival, gap=gap) if arrival else Arrival(prompt, reply, gap, prefix)
        for (prompt, reply), gap, prefix, arrival in zip(
            sample.tolist(), gaps, blocks.shared_prefixes(), real, strict=True
        )
    )
    spare = [(spare_tokens(arrival.body), 0) for arrival in arrivals]
    requests = _mix(lengths, sample + spare)
    longest = max(request.tokens for request in requests)
    # The sample's lengths include the chat template, which the log's may not.
    counted = [lengths, sample + spare] if any(arrival.body for arrival in arrivals) else [lengths]
    usual = max(int(np.quantile(each.sum(axis=1), 0.99, method="higher")) for each in counted)
    if not workload.max_context and longest > 2 * usual:
        notes.append(
            f"Memory is sized for the longest request, of {longest:,} tokens. With `max_context: {usual}` it would"
            " still hold 99% of the requests."
        )
    trace_rate = peak_rate(trace.times)
    rate = workload.rate or trace_rate
    check_rate(rate or 0)
    resolved = {"requests": requests, "max_context": limit if workload.max_context else longest, "rate": rate}
    return Traffic(arrivals, rate, tuple(notes), trace_rate or 0), workload.model_copy(update=resolved)


def _fitting(trace: Trace, limit: int | None, limit_name: str, notes: list[str]) -> Indices:
    """Returns the indices of the requests that fit the context."""
    totals = trace.input_tokens + trace.output_tokens
    fitting = np.flatnonzero(totals <= (limit or totals.max()))
    if not len(fitting):
        raise InputError(f"no request fits {limit_name} of {limit:,} tokens; the shortest has {totals.min():,}")
    if left_out := len(trace) - len(fitting):
        notes.append(
            f"{left_out:,} of {len(trace):,} requests are longer than {limit_name} of {limit:,} tokens, and are left"
            f" out. The longest has {totals.max():,}."
        )
    return fitting


def _real_prompts(
    rows: list[Row], sample: Lengths, counter: TokenCounter, limit: int | None, send: str | None, notes: list[str]
) -> list[Arrival | None]:
    """Returns the requests that are sent with their text, and corrects their lengths in `sample`."""
    most = _MOST_TEXT_BYTES if send == "text" else _MOST_LOGGED_BYTES
    if sum(len(row.prompt) for row in rows) > most:
        notes.append(
            f"The sample's prompts are over {most >> 20} MiB of text, so made-up prompts with the same"
            " lengths and shared prefixes are sent instead, without tools, schemas or settings."
        )
        return [None] * len(rows)
    arrivals = [
        with_real_prompt(Arrival(*lengths), row, counter, limit, send)
        for row, lengths in zip(rows, sample.tolist(), strict=True)
    ]
    flattened = made_up = 0
    for index, (row, arrival) in enumerate(zip(rows, arrivals, strict=True)):
        if arrival:
            sample[index, 0] = arrival.input_tokens
        flattened += bool(arrival and not arrival.body and row.logged and row.logged.is_chat)
        made_up += bool(row.prompt and not arrival)
    of_sample = f"of the sample's {len(rows):,} requests"
    if flattened:
        cause = "as `send: text` asks" if send else "since the model has no chat template"
        notes.append(f"{flattened:,} {of_sample} are chats that are sent as plain text, {cause}.")
    if made_up:
        notes.append(
            f"{made_up:,} {of_sample} are sent as made-up prompts of their logged length, since their text is too long"
            " for the context, or too short for their `usage`."
        )
    return arrivals


def _sharing_notes(blocks: Blocks, sample: Lengths, trace: Trace) -> list[str]:
    shared = SharedTokens()
    shared.add(blocks)
    in_sample, in_trace = shared.total() / sample[:, 0].sum(), trace.shared_prefix_fraction
    if abs(in_sample - in_trace) < _NOTABLE_SHARE:
        return []
    return [f"Shared prefixes are {in_sample:.0%} of the sample's prompt tokens, and {in_trace:.0%} of the trace's."]


def _mix(lengths: Lengths, sample: Lengths) -> tuple[RequestLengths, ...]:
    """Returns the mean request of each band of prompt lengths, then the longest prompt and the longest request."""
    band = np.quantile(lengths[:, 0], _BANDS).searchsorted(lengths[:, 0])
    counts = Counter[tuple[int, int]]()
    for members in (lengths[band == each] for each in np.unique(band)):
        prompt, reply = members.mean(axis=0)
        counts[int(prompt), int(reply)] += len(members)
    both = np.concatenate([lengths, sample])
    for prompt, reply in both[[both[:, 0].argmax(), both.sum(axis=1).argmax()]].tolist():
        counts.setdefault((prompt, reply), 1)
    return tuple(
        RequestLengths(input_tokens=prompt, output_tokens=reply, weight=count)
        for (prompt, reply), count in counts.items()
    )
