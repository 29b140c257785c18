"""A config's build and analysis steps, under the names of their cache entries."""

from compile_backends.base.interface import BuildStep
from search_spaces.knobs import Config, config_key
from storage.artifact_cache import entry_name
from tuner.study.problem import Problem

Steps = dict[str, BuildStep]


def build_steps(problem: Problem, config: Config) -> Steps:
    steps = problem.backend.build_steps(config, problem.toolchain)
    wanted = [step for step in steps if not (problem.record.compile_only and step.needs_weights)]
    kept = problem.record.kept_builds and problem.record.kept_builds.get(build_knobs(problem, config))
    return {(kept or {}).get(step.name) or entry_of(problem, step): step for step in wanted}


def build_knobs(problem: Problem, config: Config) -> str:
    """Returns text that identifies the part of a config that its build may depend on."""
    knobs = problem.space.knobs
    left_out = {
        knob.name for knob in knobs if not knob.compile_time or config.get(knob.name) == knob.default_in(config)
    }
    return config_key({name: value for name, value in config.items() if name not in left_out})


def analysis_steps(problem: Problem, config: Config) -> Steps:
    """The step that reads the compiler's output for this config. Empty if the backend has none."""
    step = problem.backend.analysis_step(config, problem.toolchain)
    return {entry_of(problem, step, *analyzed_entries(problem, config).values()): step} if step else {}


def analyzed_entries(problem: Problem, config: Config) -> dict[str, str]:
    """The cache entries that the analysis reads, by step. They are the same with and without `--compile-only`."""
    return {step.name: entry for entry, step in build_steps(problem, config).items() if not step.needs_weights}


def entry_of(problem: Problem, step: BuildStep, *depends_on: object) -> str:
    return entry_name(step.name, {"backend": problem.backend.name, "key": step.key, "from": depends_on})
