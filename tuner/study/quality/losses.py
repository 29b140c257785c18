"""Which of a config's settings may cost quality. Only a config with none can be a reference."""

from search_spaces.knobs import Config, as_text
from tuner.study.problem import Problem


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
