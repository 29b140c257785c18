"""The charts of a simulated fleet: over the trace, and against the number of replicas."""

from collections.abc import Iterator, Sequence

from search_spaces.fleet import Fleet
from tuner.fleet.cost import Sizing
from tuner.output.report.plot import TIMES, Chart, Plot, Point, Scale
from tuner.output.text import counted


def fleet_charts(sizing: Sizing | None, goal: float) -> Iterator[Chart]:
    if not (sizing and (fleet := sizing.fleet) and fleet.replicas):
        return
    if len(fleet.periods) > 1:
        yield from _over_the_trace(fleet, counted(fleet.replicas, "replica"), goal)
    if fleet.alternatives:
        yield from _against_replicas(fleet, fleet.replicas, sizing.cost_per_month, goal)


def _over_the_trace(fleet: Fleet, replicas: str, goal: float) -> Iterator[Chart]:
    time = Scale.over([period.start for period in fleet.periods], "time into the trace", TIMES, from_zero=True)
    rates = [(period.start, period.rate) for period in fleet.periods]
    load = Plot(time, Scale.over([rate for _, rate in rates], "requests a second", from_zero=True))
    load.line(rates, "--ok", shape="hv")
    yield Chart("Load over the trace", "The requests that the fleet was sized for.", load.figure())

    kept = [(each.start, 100 * each.attainment_low) for each in fleet.periods if each.attainment_low is not None]
    plot = _attainment_plot(time, kept, goal)
    plot.line(kept, "--ok", shape="hv")
    caption = (
        f"Simulated on {replicas}, with steps {fleet.error:.0%} slower than fitted. The dashed line must be kept over"
        " every five minutes; a shorter period may dip below it."
    )
    yield Chart("Attainment over the trace", caption, plot.figure())


def _against_replicas(fleet: Fleet, advised: int, per_month: float | None, goal: float) -> Iterator[Chart]:
    counts = Scale.over([each.replicas for each in fleet.alternatives], "replicas")
    likely = [(each.replicas, 100 * each.attainment) for each in fleet.alternatives]
    low = [(each.replicas, 100 * each.attainment_low) for each in fleet.alternatives]
    plot = _attainment_plot(counts, low, goal)
    plot.area([*likely, *reversed(low)], "--band")
    plot.line(likely, "--ok")
    plot.dots(likely, "--ok")
    plot.dots([(advised, 100 * fleet.attainment)], "--best")
    caption = (
        "Simulated, in the worst five minutes. The band allows for the fit's error. A count is advised only if it"
        " holds in each draw of the balancer's luck, and in the replay."
    )
    yield Chart("Attainment against replicas", caption, plot.figure())

    if per_month:
        costs = [(each.replicas, per_month * each.replicas / advised) for each in fleet.alternatives]
        plot = Plot(counts, Scale.over([cost for _, cost in costs], "cost of a month", from_zero=True))
        plot.line(costs, "--muted")
        plot.dots(costs, "--muted")
        plot.dots([(advised, per_month)], "--best")
        yield Chart("Cost against replicas", "At the device's price, around the clock.", plot.figure())


def _attainment_plot(x: Scale, points: Sequence[Point], goal: float) -> Plot:
    lowest = min(100 * goal, *(percent for _, percent in points))
    margin = max(0.1, (100 - lowest) / 10)
    plot = Plot(x, Scale("requests within the limits (%)", max(0, lowest - margin), 100 + margin / 2))
    plot.line([(x.low, 100 * goal), (x.high, 100 * goal)], "--over", dash="dash")
    return plot
