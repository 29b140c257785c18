"""Holds the outputs of a user's own module to those of a config that loses no precision."""

import functools
import math
from collections.abc import Mapping, Sequence

from search_spaces.metrics import DIFFERENCE
from storage.records import TrialRecord
from tuner.study.quality.check import QualityCheck

Outputs = Mapping[str, Sequence[float]]
_FAR_OFF = 100.0  # stands for infinity, which JSON lacks


class OutputCheck(QualityCheck):
    metric = DIFFERENCE

    @functools.cached_property
    def reference(self) -> dict[int, Outputs]:
        """By trial. There is one for each shape of the inputs: the first that ran with it."""
        uncompared = (t for t in self.trials if t.outputs and t.is_whole and t.output_difference is None)
        return {trial.number: trial.outputs for trial in uncompared if not self.is_lossy(trial)}

    def compared(self, trial: TrialRecord) -> TrialRecord:
        if trial.outputs and trial.output_difference is None:
            for number, expected in self.reference.items():
                had_same_inputs = expected.keys() & trial.outputs.keys()
                if had_same_inputs and number != trial.number:
                    return trial.updated(output_difference=_difference(trial.outputs, expected))
        return trial

    def needs_figure(self, trial: TrialRecord, *, is_stated: bool) -> bool:
        return self.is_lossy(trial) if trial.outputs else is_stated

    def why_missing(self, trial: TrialRecord) -> str:
        if not trial.outputs:
            return "the run gave no outputs"
        return "no config without its lossy settings has run on the same shapes"


def _difference(outputs: Outputs, reference: Outputs) -> float:
    """The largest difference of any output, as a fraction of its reference's magnitude."""
    worst = 0.0
    for name, expected in reference.items():
        if len(found := outputs.get(name, ())) != len(expected):
            return _FAR_OFF
        if distance := math.dist(found, expected):
            worst = max(worst, distance / max(math.hypot(*expected), distance / _FAR_OFF))
    return worst
