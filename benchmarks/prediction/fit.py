"""Fits the costs of a step, and the ranges, to public runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields, replace

import numpy as np
from scipy.optimize import least_squares

from benchmarks.prediction.runs import PublicRun
from tuner.planning.speed import Fitted, Prediction, Speed
from tuner.planning.step_time import Costs

FIGURES = ("time_per_output_token", "time_to_first_token", "throughput")
COVERAGE = 0.85  # of the runs that a range is drawn from; a model that they do not include then keeps about 80%
_NAMES = [field.name for field in fields(Costs)]
_AT_LEAST_PEAK_TIME = _NAMES[:6]
_SOURCE_WEIGHTS = {"aiconfigurator": 1, "gpustack": 0.5, "argonne": 0.1}  # the last has engines of 2024
_FIRST_TOKEN_WEIGHT = 0.1
_OUTLIER = 0.1  # a log error beyond this counts in proportion, and not by its square


def predicted(run: PublicRun, fitted: Fitted, most_turns: int = 1000) -> Speed:
    prediction = Prediction.of(run.what_if.planner, run.verdict, run.request, fitted)
    return prediction.in_closed_loop(run.clients, min(run.turns, most_turns))


class Fit:
    """A closed loop's schedule does not depend on the steps' times, so its times are linear in the costs.

    So each run is simulated once for each cost, and then any subset of the runs is fitted at once. The one exception,
    `expert_diversity`, is taken as linear near its shipped value.
    """

    def __init__(self, runs: Sequence[PublicRun], start: Fitted) -> None:
        self._runs = runs
        self._start = np.array(list(asdict(start.costs).values()))
        measured = np.array([[run.measured.get(name, np.nan) for name in FIGURES] for run in runs])
        self._ratios = self._times(start) / _as_times(measured)
        short = self._times(start, most_turns=2)  # gives nearly the same slopes in a fifth of the time
        raised = (replace(start.costs, **{name: 1.1 * getattr(start.costs, name)}) for name in _NAMES)
        self._slopes = np.stack([(self._times(replace(start, costs=c), 2) / short - 1) / 0.1 for c in raised], axis=-1)

    def costs(self, without_family: str | None = None) -> Costs:
        weights = self._weights(without_family)
        is_used = (weights > 0) & ~np.isnan(self._ratios)
        ratios, slopes, weights = self._ratios[is_used], self._slopes[is_used], weights[is_used]

        def residuals(scales: np.ndarray) -> np.ndarray:
            errors = np.log(ratios * np.maximum(1 + slopes @ (scales - 1), 1e-3))
            return np.sign(errors) * np.sqrt(weights * (np.hypot(errors, _OUTLIER) - _OUTLIER))

        least = np.array([1.0 if name in _AT_LEAST_PEAK_TIME else 0.0 for name in _NAMES]) / self._start
        scales = least_squares(residuals, np.ones(len(_NAMES)) + 0.01, bounds=(least, np.inf)).x
        return Costs(*(float(f"{cost:.3g}") for cost in scales * self._start))

    def _times(self, fitted: Fitted, most_turns: int = 1000) -> np.ndarray:
        speeds = (predicted(run, fitted, most_turns) for run in self._runs)
        return _as_times(np.array([[getattr(speed, name).likely for name in FIGURES] for speed in speeds]))

    def _weights(self, without_family: str | None) -> np.ndarray:
        """A family with many runs counts for less in each. The time outside the steps is fitted to vLLM's alone."""
        sizes = Counter(run.family for run in self._runs if run.source == "aiconfigurator")
        weights = []
        for run in self._runs:
            is_vllm, is_main = run.engine == "vllm", run.source == "aiconfigurator"
            weight = _SOURCE_WEIGHTS[run.source] * (run.family != without_family)
            if is_main:
                weight *= (sizes.total() / len(sizes) / sizes[run.family]) ** 0.5
            weights.append([weight, weight * _FIRST_TOKEN_WEIGHT * is_vllm, weight * (not is_main)])
        return np.array(weights)


def narrowest_range(ratios: Sequence[float]) -> tuple[float, float]:
    """The closest pair of factors that holds `COVERAGE` of these ratios of measured to predicted."""
    ordered = np.sort(ratios)
    inside = round(COVERAGE * len(ordered))
    first = np.argmin(ordered[inside - 1 :] / ordered[: len(ordered) - inside + 1])
    return round(float(ordered[first]), 2), round(float(ordered[first + inside - 1]), 2)


def _as_times(figures: np.ndarray) -> np.ndarray:
    return figures ** np.array([1, 1, -1])
