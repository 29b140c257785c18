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
from tuner.traces.rows import TEMPLATE_TOKENS, Row
from tuner.traces.sample import SAMPLE_SIZE, Indices, Lengths, balanced, draw
from tuner.traces.scaling import at_rate, busiest_part, check_rate
from tuner.traces.summary import rate_notes
from tuner.traces.tokens import TokenCounter, exact_counts
from tuner.traces.trace import Trace, read_trace

_MOST_TEXT_BYTES = 4 << 20
_BANDS = (0.25, 0.5, 0.75, 0.95)  # the mix has a shape for the prompts between each two of these quantiles
_SHAPES_DRAWN = 2000
_NOTABLE_SHARE = 0.05
_LEAST_SHARE_OF_TEXT = 0.7  # tokenizers differ by less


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
    texts = _texts(rows, sample, counter, limit, notes)
    blocks = Blocks.of(rows, sample[:, 0].tolist())
    notes += _sharing_notes(blocks, sample, trace)
    # Times without seconds show no bursts, so arrivals are then random.
    bursts = None if trace.has_whole_minutes else busy_gaps(trace.times, len(rows), random)
    gaps: Sequence[float | None] = bursts or [None] * len(rows)
    arrivals = tuple(
        Arrival(prompt, reply, gap, () if text else prefix, text)
        for (prompt, reply), gap, prefix, text in zip(
            sample.tolist(), gaps, blocks.shared_prefixes(), texts, strict=True
        )
    )
    requests = _mix(lengths, sample)
    longest = max(request.tokens for request in requests)
    if not workload.max_context and longest > 2 * (
        usual := int(np.quantile(lengths.sum(axis=1), 0.99, method="higher"))
    ):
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


def _texts(
    rows: list[Row], sample: Lengths, counter: TokenCounter, limit: int | None, notes: list[str]
) -> list[str | None]:
    """Returns the prompts that are sent as they are, and corrects their lengths in `sample` to this model's counts."""
    if sum(len(row.prompt) for row in rows) > _MOST_TEXT_BYTES:
        notes.append(
            f"The sample's prompts are over {_MOST_TEXT_BYTES >> 20} MiB of text, so made-up prompts with the same"
            " lengths and shared prefixes are sent instead."
        )
        return [None] * len(rows)
    texts = [row.prompt.decode() or None for row in rows]
    if any(texts) and counter.tokenizer:
        for index, count in enumerate(exact_counts(counter.tokenizer, [row.prompt for row in rows])):
            if limit and count + sample[index, 1] > limit:
                texts[index] = None  # it fits by the log's own count, so a made-up prompt of that length is sent
            elif count < _LEAST_SHARE_OF_TEXT * rows[index].input_tokens - TEMPLATE_TOKENS:
                texts[index] = None  # the log lacks part of the prompt, such as an image or the earlier turns
            elif texts[index]:
                sample[index, 0] = count
    return texts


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
