"""A fleet in words. Each line says whether its figures were measured or simulated."""

from collections.abc import Iterator

from search_spaces.fleet import Fleet, Replay
from search_spaces.units import format_duration, format_rate
from tuner.fleet.cost import Sizing
from tuner.output.text import counted, printable

NOT_SIMULATED = (
    "The count is the rate over the capacity, which holds for steady traffic only. No fleet was simulated: that takes a"
    " finished study, the timings of streamed tokens, and the trace."
)
_NOTABLE_SLOWDOWN = 0.1


def describe_sizing(sizing: Sizing, hardware: str = "") -> Iterator[tuple[str, str]]:
    """Yields labels and their text. `hardware` follows the count of replicas, as in " on 8 × h100"."""
    fleet = sizing.fleet
    if fleet and fleet.obstacle:
        yield "Sizing", fleet.obstacle
    elif sizing.rate and sizing.replicas:
        routing = f"; routing: {sizing.routing}" if sizing.routing and sizing.replicas > 1 else ""
        needed = counted(sizing.replicas, "replica")
        yield "Sizing", printable(f"{format_rate(sizing.rate)} requests a second need {needed}{hardware}{routing}")
    if fleet:
        yield from _fleet_lines(fleet)
    elif sizing.rate:
        yield "Note", NOT_SIMULATED
    if sizing.cost_per_hour is not None:
        periods = f"{sizing.cost_per_hour:,.2f} an hour, {sizing.cost_per_month:,.0f} a month"
        yield "Cost", f"{periods}; {sizing.cost_per_million_tokens:.3g} a million tokens"


def _fleet_lines(fleet: Fleet) -> Iterator[tuple[str, str]]:
    if fleet.replicas:
        worst = f"{fleet.attainment:.1%} keep the limits in the worst five minutes of {fleet.requests:,} requests"
        yield "Simulated", f"{worst}; {fleet.attainment_low:.1%} if steps are {fleet.error:.0%} slower than fitted"
    if fleet.capacity:
        rate = f"{format_rate(fleet.capacity)} requests a second that arrive at random"
        yield "", f"that is one replica at {rate}, the most at which every five minutes hold"
    for number, replay in enumerate(fleet.replays):
        yield "" if number else "Measured", _replay(replay)
    if fleet.replicas and not fleet.replays:
        yield "Measured", "the server's steps only; the count was not tried in a replay"
    for note in fleet.notes:
        yield "Note", printable(note)


def _replay(replay: Replay) -> str:
    share = f"one replica's share of {replay.replicas}" if replay.replicas > 1 else "the hardest stretch"
    size = f"{counted(replay.requests, 'request')} in {format_duration(replay.seconds)}"
    text = f"a replay of {share} ({size}): {replay.attainment:.1%} kept the limits"
    text += f", simulated {replay.simulated_attainment:.1%}"
    if replay.slowdown > 1 + _NOTABLE_SLOWDOWN:
        text += f"; steps took {replay.slowdown:.2f}× as long as fitted"
    return text if replay.held else f"{text}; it missed, so the sizing was corrected"
