"""The charts of a report. One with nothing to show is left out."""

import itertools
import statistics
from collections.abc import Sequence

from compile_backends.base.outcome import Outcome
from search_spaces.metrics import DIVERGENCE, EACH_TOKEN, FIRST_TOKEN, LIMITED, Metric
from tuner.output.report.fleet import fleet_charts
from tuner.output.report.plot import SIZES, TIMES, Chart, Plot, Point, Scale, Units
from tuner.output.report.table import objective
from tuner.study.judged import JudgedTrial
from tuner.study.limits import limit_on
from tuner.study.result import StudyResult

_FAR = 2  # a limit more than this many times the largest value is not drawn, as it would squeeze the points
_BAND = 0.1


def charts(result: StudyResult) -> list[Chart]:
    drawn = [
        *fleet_charts(result.sizing, result.record.definition.limits.attainment),
        latency_against_load(result, FIRST_TOKEN, "First token against load", "time to first token"),
        latency_against_load(result, EACH_TOKEN, "Each later token against load", "time per output token"),
        trade_off(result, "memory", "Throughput against memory", "peak memory", SIZES),
        trade_off(result, DIVERGENCE.name, "Throughput against quality", "divergence, in nats a token"),
        progress(result),
        trade_off(result, FIRST_TOKEN.name, "Throughput against the first token", "time to first token", TIMES),
        trade_off(result, EACH_TOKEN.name, "Throughput against each later token", "time per output token", TIMES),
        prediction(result),
    ]
    return [chart for chart in drawn if chart]


def pareto_front(trials: Sequence[JudgedTrial], limit: str) -> list[JudgedTrial]:
    """The trials that nothing beats for less, cheapest first. It goes past this limit, to show what that would buy."""
    measure, front = LIMITED[limit], list[JudgedTrial]()

    def keeps_the_others(trial: JudgedTrial) -> bool:
        broken = {name for name, excess in trial.constraints.items() if excess > 0}
        return trial.outcome == Outcome.OK or (trial.outcome == Outcome.OVER_LIMIT and broken == {limit})

    measured = [
        trial for trial in trials if trial.objective and measure.of(trial) is not None and keeps_the_others(trial)
    ]
    for trial in sorted(measured, key=lambda trial: (measure.of(trial), -(trial.objective or 0))):
        if not front or (trial.objective or 0) > (front[-1].objective or 0):
            front.append(trial)
    return front


def trade_off(result: StudyResult, name: str, title: str, axis: str, units: Units = ()) -> Chart | None:
    measure, limit = LIMITED[name], limit_on(result.record, LIMITED[name])
    placed = [(t, (cost, t.objective)) for t in result.standings if t.objective and (cost := measure.of(t)) is not None]
    if not placed:
        return None
    costs = [cost for _, (cost, _) in placed]
    costs += [limit] if limit and limit <= _FAR * max(costs) else []
    plot = Plot(Scale.over(costs, axis, units), _speeds(result))
    if limit:
        plot.limit(limit, f"limit {measure.format(limit)}")
    places = {trial.number: point for trial, point in placed}
    if front := [places[trial.number] for trial in pareto_front(result.standings, name)]:
        plot.line([*front, (plot.x.high, front[-1][1])], "--ok", shape="hv")
    plot.trials(placed, result.best, result.record.baseline_trial)
    return Chart(title, "The line is the Pareto front: nothing is faster for less.", plot.figure())


def latency_against_load(result: StudyResult, metric: Metric, title: str, axis: str) -> Chart | None:
    """Every load that the winner and the baseline were put under; without a winner, those of every trial."""
    best, limit = result.best, limit_on(result.record, metric)
    shown = {
        t.number: t for t in ((result.standings[result.record.baseline_trial], best) if best else result.standings)
    }
    curves = {}
    for number, trial in shown.items():
        loads = [*result.trials[number].loads, *(trial.loads if trial is not result.trials[number] else ())]
        curves[number] = sorted((load["rate"] or 0, y) for load in loads if (y := load[metric.name]))
    if not (points := [point for curve in curves.values() for point in curve]):
        return None
    x = Scale.over([rate for rate, _ in points], "requests a second", from_zero=True)
    plot = Plot(x, Scale.over([*(y for _, y in points), limit or 0], axis, TIMES, from_zero=True))
    for number, curve in curves.items():
        plot.dots(curve, "--best" if best and number == best.number else "--muted")
    if limit:
        plot.line([(0, limit), (x.high, limit)], "--over", dash="dash")
    at_capacity = [(t, (t.capacity, y)) for t in shown.values() if t.capacity and (y := metric.of(t))]
    plot.trials(at_capacity, best, result.record.baseline_trial)
    share = f"{100 * result.record.definition.limits.attainment:.4g}%"
    caption = f"Each dot is one load, and the latency that {share} of its requests kept, queueing included."
    return Chart(title, caption + " The dashed line is the limit." * bool(limit), plot.figure())


def progress(result: StudyResult) -> Chart | None:
    ends = list(itertools.accumulate(trial.work_seconds for trial in result.trials))
    placed = [(trial, (ends[trial.number], trial.objective)) for trial in result.standings if trial.objective]
    if not placed:
        return None
    plot = Plot(Scale.over(ends, "time spent on trials", TIMES, from_zero=True), _speeds(result))
    records: list[Point] = []
    for trial, point in placed:
        if trial.outcome == Outcome.OK and (not records or point[1] > records[-1][1]):
            records.append(point)
    if records:
        plot.line([*records, (ends[-1], records[-1][1])], "--ok", shape="hv")
    plot.trials(placed, result.best, result.record.baseline_trial)
    return Chart("Best so far", "The line is the fastest trial within the limits.", plot.figure())


def prediction(result: StudyResult) -> Chart | None:
    placed = [(t, (t.predicted_bytes, t.peak_bytes)) for t in result.trials if t.predicted_bytes and t.peak_bytes]
    if not placed:
        return None
    sizes = [size for _, point in placed for size in point]
    plot = Plot(Scale.over(sizes, "predicted before the run", SIZES), Scale.over(sizes, "measured peak", SIZES))
    low, high = plot.x.low, plot.x.high
    below, above = 1 - _BAND, 1 + _BAND
    plot.area([(low, low * below), (high, high * below), (high, high * above), (low, low * above)], "--band")
    plot.line([(low, low), (high, high)], "--muted", width=1)
    plot.trials(placed, result.best, result.record.baseline_trial)
    caption = f"The band is ±{_BAND:.0%}."
    if errors := [abs(guess / peak - 1) for trial, (guess, peak) in placed if not trial.peak_is_lower_bound]:
        caption = f"The median error is {statistics.median(errors):.1%}, and the worst {max(errors):.1%}. {caption}"
    if len(errors) < len(placed):
        caption += " A triangle is a run that was stopped, and needed at least that much."
    return Chart("Predicted against measured memory", caption, plot.figure())


def _speeds(result: StudyResult) -> Scale:
    return Scale.over([trial.objective or 0 for trial in result.standings], objective(result).title, from_zero=True)
