"""Holds the outputs of a user's own module to those of a config that loses no precision."""

import functools
import math
from collections.abc import Mapping, Sequence

from search_spaces.knobs import Config
from search_spaces.metrics import DIFFERENCE
from storage.trials import Measurement
from tuner.study.quality.check import QualityCheck, lossy_settings

Outputs = Mapping[str, Sequence[float]]
_FAR_OFF = 100.0  # stands for infinity, which JSON lacks


class OutputCheck(QualityCheck):
    metric = DIFFERENCE
    measures = "outputs"

    @functools.cached_property
    def reference(self) -> list[Outputs]:
        """There is one for each shape of the inputs: that of the first trial that ran with it."""
        found: list[Outputs] = []
        for _, run in self.possible_references():
            if (outputs := run.report.outputs) and not any(_had_same_inputs(outputs, other) for other in found):
                found.append(outputs)
        return found

    def figures(self, measurement: Measurement) -> dict[str, float]:
        outputs = measurement.report.outputs or {}
        others = (each for each in self.reference if each is not outputs and _had_same_inputs(outputs, each))
        return next(({DIFFERENCE.name: _difference(outputs, expected)} for expected in others), {})

    def needs_figure(self, config: Config, measurement: Measurement, *, is_stated: bool) -> bool:
        return bool(lossy_settings(self.problem, config)) if measurement.report.outputs else is_stated

    def why_missing(self, measurement: Measurement) -> str:
        if not measurement.report.outputs:
            return "the run gave no outputs"
        return "no config without its lossy settings has run on the same shapes"


def _had_same_inputs(outputs: Outputs, other: Outputs) -> bool:
    return not outputs.keys().isdisjoint(other)


def _difference(outputs: Outputs, reference: Outputs) -> float:
    """The largest difference of any output, as a fraction of its reference's magnitude."""
    worst = 0.0
    for name, expected in reference.items():
        if len(found := outputs.get(name, ())) != len(expected):
            return _FAR_OFF
        if distance := math.dist(found, expected):
            worst = max(worst, distance / max(math.hypot(*expected), distance / _FAR_OFF))
    return worst
