"""What every check of quality provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from search_spaces.metrics import Metric
from storage.records import TrialRecord
from tuner.study.problem import Problem
from tuner.study.quality.losses import lossy_settings


class QualityCheck(ABC):
    """Compares a trial with a reference, which it finds among the study's `trials`."""

    metric: ClassVar[Metric]  # the figure that it gives, and that a limit bounds

    def __init__(self, problem: Problem, trials: Sequence[TrialRecord]) -> None:
        self.problem = problem
        self.trials = trials

    def is_lossy(self, trial: TrialRecord) -> bool:
        return bool(lossy_settings(self.problem, trial.config))

    @property
    @abstractmethod
    def reference(self) -> object:
        """What trials are compared with. When it changes, they are all judged again."""

    @abstractmethod
    def compared(self, trial: TrialRecord) -> TrialRecord:
        """The trial with this check's figure, as far as that can be worked out."""

    @abstractmethod
    def needs_figure(self, trial: TrialRecord, *, is_stated: bool) -> bool:
        """Whether the trial cannot win without it. `is_stated` says whether the user wrote the limit."""

    @abstractmethod
    def why_missing(self, trial: TrialRecord) -> str: ...
