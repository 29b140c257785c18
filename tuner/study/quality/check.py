"""What every check of quality provides, and the one rule for its reference: only a config with no lossy setting."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from search_spaces.knobs import Config, as_text
from search_spaces.metrics import Metric
from storage.trials import Measurement, Run, Trial
from tuner.study.problem import Problem, Steps


class Objection(NamedTuple):
    """What a check finds besides its metric. It counts towards the metric's limit."""

    excess: float  # by what fraction the config is over; negative is under
    reason: str


class QualityCheck(ABC):
    """Gives a config a figure against a reference: from steps of its own before the run, or from its measurement."""

    metric: ClassVar[Metric]  # the figure that it gives, and that a limit bounds
    measures: ClassVar[str]  # what it compares with the reference, in a word
    without_reference: ClassVar[str] = ""  # advice, for when the reference's steps fail

    def __init__(self, problem: Problem, trials: Sequence[Trial] = ()) -> None:
        self.problem = problem
        self.trials = trials

    def reference_steps(self) -> Steps:
        """What scores the reference. Like any step it is cached, so it runs once."""
        return {}

    def score_steps(self, config: Config) -> Steps:
        """What scores a config once it is built. If its figure then breaks the limit, it is not timed."""
        return {}

    def figure_from_steps(self, scores: Mapping[str, float]) -> float | None:
        """`scores` has what each of its steps wrote, by the step's name."""
        return None

    @property
    @abstractmethod
    def reference(self) -> object:
        """What measurements are compared with, found among `trials`. When it changes, they are all judged again."""

    @abstractmethod
    def figures(self, measurement: Measurement) -> dict[str, float]:
        """Those that come from comparing it with the reference, by metric."""

    def objections(self, config: Config, measurement: Measurement) -> Iterable[Objection]:
        return ()

    def lacks_result(self, trial: Trial, measurement: Measurement) -> bool:
        """Whether it was made without work that this check now asks for."""
        return not measurement.scores and bool(self.score_steps(trial.config))

    @abstractmethod
    def needs_figure(self, config: Config, measurement: Measurement, *, is_stated: bool) -> bool:
        """Whether the config cannot win without it. `is_stated` says whether the user wrote the limit."""

    @abstractmethod
    def why_missing(self, measurement: Measurement) -> str: ...

    def possible_references(self) -> Iterator[tuple[Trial, Run]]:
        """The latest whole run of each trial that has no lossy setting, where it reported something to compare."""
        for trial in self.trials:
            run = next((each.run for each in reversed(trial.measurements) if _is_comparable(each)), None)
            if run and not lossy_settings(self.problem, trial.config):
                yield trial, run


def _is_comparable(measurement: Measurement) -> bool:
    run = measurement.run
    return bool(measurement.is_of_search and run and run.is_whole and (run.report.perplexity or run.report.outputs))


def knows_its_knobs(problem: Problem) -> bool:
    """False for a backend that runs the user's own program, whose knobs may mean anything."""
    return problem.backend.needs_model


def lossy_settings(problem: Problem, config: Config) -> list[str]:
    names = problem.backend.lossy_settings(config)
    return names if knows_its_knobs(problem) else [name for name in names if not _is_given(problem, name, config)]


def describe_losses(problem: Problem, config: Config) -> str:
    return ", ".join(f"{name}={as_text(config[name])}" for name in lossy_settings(problem, config))


def _is_given(problem: Problem, name: str, config: Config) -> bool:
    """Where the user's program has its model only in quantized forms, the baseline's form stands for the model."""
    values = problem.space.dimensions.get(name, ())
    is_always_lossy = all(name in problem.backend.lossy_settings({**config, name: value}) for value in values)
    return is_always_lossy and config[name] == problem.record.baseline.get(name)
