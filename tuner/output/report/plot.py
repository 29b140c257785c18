"""Plotly figures, as plain data. A colour is the name of a variable of the style sheet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.units import GIB, MIB
from tuner.study.judged import JudgedTrial

Trace = dict[str, Any]
Point = tuple[float, float]
Units = Sequence[tuple[float, str]]  # from the smallest up
SIZES: Units = ((MIB, "MiB"), (GIB, "GiB"))
TIMES: Units = ((1e-3, "ms"), (1, "s"), (60, "minutes"), (3600, "hours"))
_LOG_SPAN, _CROWD = 100, 200
_COLOURS = {Outcome.OK: "--ok", Outcome.OVER_LIMIT: "--over", Outcome.CUT_SHORT: "--muted"}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: dict[str, Any]


@dataclass(frozen=True)
class Scale:
    """An axis. Its ends are in the values' own unit."""

    title: str
    low: float
    high: float
    unit: float = 1
    is_log: bool = False

    @staticmethod
    def over(values: Sequence[float], title: str, units: Units = (), *, from_zero: bool = False) -> "Scale":
        low, high = 0 if from_zero else min(values), max(values)
        if units:
            unit, name = next((pair for pair in reversed(units) if high >= 2 * pair[0]), units[0])
            title = f"{title} ({name})"
        else:
            unit = 1
        if low > 0 and high / low > _LOG_SPAN:
            return Scale(f"{title}, log scale", low / 1.4, high * 1.4, unit, is_log=True)
        margin = ((high - low) or high or 1) * 0.1
        return Scale(title, max(0, low - margin), high + margin, unit)

    def place(self, value: float) -> float:
        return math.log10(value / self.unit) if self.is_log else value / self.unit

    def layout(self) -> dict[str, Any]:
        kind = {"type": "log", "dtick": 1} if self.is_log else {}
        return {"title": {"text": self.title}, "range": [self.place(self.low), self.place(self.high)], **kind}


class Plot:
    def __init__(self, x: Scale, y: Scale) -> None:
        self.x, self.y = x, y
        self._layers: tuple[list[Trace], ...] = ([], [], [], [])  # areas, trials, lines, the best and the baseline
        self._labels: list[dict[str, Any]] = []

    def figure(self) -> dict[str, Any]:
        layout = {"xaxis": self.x.layout(), "yaxis": self.y.layout(), "annotations": self._labels}
        return {"data": [trace for layer in self._layers for trace in layer], "layout": layout}

    def area(self, corners: Sequence[Point], colour: str) -> None:
        self._layers[0].append(self._trace(corners, mode="none", fill="toself", fillcolor=colour))

    def line(self, points: Sequence[Point], colour: str, **style: Any) -> None:
        self._layers[2].append(self._trace(points, mode="lines", line={"color": colour, "width": 1.5, **style}))

    def dots(self, points: Sequence[Point], colour: str) -> None:
        self._layers[1].append(self._trace(points, mode="markers", marker={"color": colour, "size": 7, "opacity": 0.7}))

    def limit(self, x: float, text: str) -> None:
        """Draws a limit on the x axis, or an arrow towards it if it lies beyond the axis."""
        if is_shown := x <= self.x.high:
            self.area([(x, 0), (self.x.high, 0), (self.x.high, self.y.high), (x, self.y.high)], "--beyond")
            self.line([(x, 0), (x, self.y.high)], "--over", dash="dash")
        place = {"x": self.x.place(x)} if is_shown else {"x": 1, "xref": "paper", "xanchor": "right"}
        above = {"y": 1, "yref": "paper", "yanchor": "bottom", "showarrow": False, "font": {"color": "--over"}}
        self._labels.append({"text": text if is_shown else f"{text} →", **place, **above})

    def trials(self, placed: Sequence[tuple[JudgedTrial, Point]], best: JudgedTrial | None, baseline: int) -> None:
        """Draws trials. Pointing at one shows its figures, and a click opens it."""
        style = {"size": 5, "opacity": 0.45} if len(placed) > _CROWD else {"size": 9, "opacity": 0.85}
        groups: dict[tuple[str, str], list[tuple[JudgedTrial, Point]]] = {}
        for trial, point in sorted(placed, key=lambda pair: pair[0].outcome == Outcome.OK):
            shape = "triangle-up" if trial.peak_is_lower_bound else "circle"
            symbol = shape if trial.outcome == Outcome.OK else f"{shape}-open"
            groups.setdefault((_COLOURS.get(trial.outcome, "--failed"), symbol), []).append((trial, point))
        for (colour, symbol), group in groups.items():
            outline = {"width": 1.5 * symbol.endswith("open")}
            self._layers[1].append(self._markers(group, color=colour, symbol=symbol, line=outline, **style))
        for trial, point in placed:
            if (is_best := best and trial.number == best.number) or trial.number == baseline:
                colour, symbol, size = ("--best", "star", 18) if is_best else ("--text", "diamond", 12)
                marker = {"color": colour, "symbol": symbol, "size": size, "line": {"color": "--panel", "width": 1}}
                self._layers[3].append(self._markers([(trial, point)], **marker))

    def _markers(self, placed: Sequence[tuple[JudgedTrial, Point]], **marker: Any) -> Trace:
        numbers, points = [trial.number for trial, _ in placed], [point for _, point in placed]
        return self._trace(
            points, mode="markers", marker=marker, customdata=numbers, hoverinfo="none", cliponaxis=False
        )

    def _trace(self, points: Sequence[Point], **trace: Any) -> Trace:
        x = [float(f"{x / self.x.unit:.6g}") for x, _ in points]
        y = [float(f"{y / self.y.unit:.6g}") for _, y in points]
        return {"type": "scatter", "x": x, "y": y, "hoverinfo": "skip", **trace}
