"""Turns recorded requests into those that a fleet must serve at a given rate."""

import math
from dataclasses import replace

import numpy as np

from search_spaces.errors import FieldError
from tuner.fleet.demand import NONE, WINDOW_SECONDS, Demand, Seconds
from tuner.traces.arrival_times import MINUTE, peak_rate

MOST_REQUESTS = 2_000_000  # that are simulated
_RANDOM_SECONDS = 3600  # random arrivals last this long, within these numbers of requests
_RANDOM_REQUESTS = (500, 50_000)
_RATE_TOLERANCE = 0.002
_MOST_ADJUSTMENTS = 12


def at_rate(recorded: Demand, rate: float | None, seed: int) -> Demand:
    """Scales the times so that the busiest minute has this rate. Requests without times arrive at random."""
    if not (rate := rate or recorded.rate):
        return recorded
    check_rate(rate)
    if not recorded.rate:
        return recorded.at_random(rate, float(np.clip(rate * _RANDOM_SECONDS, *_RANDOM_REQUESTS)), seed)
    stretch = recorded.rate / rate
    seconds = max(np.ptp(recorded.times), len(recorded) / recorded.rate)
    # A trace goes on as it is if it has no busiest minute, or would be shorter than its conversations.
    talks = 2 * float(np.quantile(recorded.times - _openings(recorded), 0.95)) if stretch < 1 else 0
    if seconds < MINUTE or seconds * stretch < max(MINUTE, talks):
        copies = math.ceil(max(WINDOW_SECONDS, talks) / (seconds * stretch))
        recorded = recorded.repeated(max(1, min(copies, MOST_REQUESTS // len(recorded))), seconds)
    if math.isclose(stretch, 1):
        return recorded
    # Scaling changes which requests share a minute, so the factor is adjusted until that minute is right.
    wanted = (peak_rate(recorded.times) or recorded.rate) / stretch
    # Conversations start further apart or closer together, but people do not type faster.
    openings = _openings(recorded)
    pauses = recorded.times - openings
    tried = []
    for _ in range(_MOST_ADJUSTMENTS):
        excess = (peak_rate(np.sort(openings * stretch + pauses)) or wanted) / wanted
        tried.append((abs(math.log(excess)), stretch))
        if abs(excess - 1) <= max(_RATE_TOLERANCE, 1 / (MINUTE * wanted)):
            break
        stretch *= excess
    times = openings * min(tried)[1] + pauses
    return replace(recorded, times=times, rate=rate).take(np.argsort(times, kind="stable"))


def check_rate(rate: float) -> None:
    if rate * WINDOW_SECONDS > MOST_REQUESTS:
        raise FieldError(
            ("workload", "rate"),
            f"five minutes at {rate:,.0f}/s are over {MOST_REQUESTS:,} requests, the most that are simulated; size"
            f" a share of the traffic of up to {MOST_REQUESTS // WINDOW_SECONDS:,.0f}/s, and multiply",
        )


def _openings(demand: Demand) -> Seconds:
    """When the conversation of each request began."""
    sessions, firsts, inverse = np.unique(demand.sessions, return_index=True, return_inverse=True)
    return np.where(sessions[inverse] == NONE, demand.times, demand.times[firsts][inverse])


def busiest_part(demand: Demand) -> Demand:
    """Of more requests than are simulated, keeps the five-minute periods with the most tokens."""
    if len(demand) <= MOST_REQUESTS:
        return demand
    if not demand.rate:
        return demand.take(np.linspace(0, len(demand) - 1, MOST_REQUESTS).astype(np.intp))
    _, periods, counts = np.unique(demand.times // WINDOW_SECONDS, return_inverse=True, return_counts=True)
    loads = sum(np.bincount(periods, tokens) / tokens.mean() for tokens in (demand.input_tokens, demand.output_tokens))
    order = np.argsort(-loads, kind="stable")
    kept = order[: max(1, np.cumsum(counts[order]).searchsorted(MOST_REQUESTS, side="right"))]
    note = (
        f"The trace has {len(demand):,} requests, and at most {MOST_REQUESTS:,} are simulated. Those are its busiest"
        f" {len(kept) * WINDOW_SECONDS / MINUTE:,.0f} minutes."
    )
    return replace(demand.take(np.flatnonzero(np.isin(periods, kept))), notes=(*demand.notes, note))
