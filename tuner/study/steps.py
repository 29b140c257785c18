"""A config's build, analysis and quality steps, under the names of their cache entries."""

from compile_backends.base.interface import BuildStep
from search_spaces.knobs import Config, config_key
from storage.artifact_cache import entry_name
from tuner.study.problem import Problem

Steps = dict[str, BuildStep]


def build_steps(problem: Problem, config: Config) -> Steps:
    steps = problem.backend.build_steps(config, problem.toolchain)
    wanted = [step for step in steps if not (problem.record.compile_only and step.needs_weights)]
    kept = problem.record.kept_builds and problem.record.kept_builds.get(build_knobs(problem, config))
    return {(kept or {}).get(step.name) or _entry(problem, step): step for step in wanted}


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
    return {_entry(problem, step, *analyzed_entries(problem, config).values()): step} if step else {}


def analyzed_entries(problem: Problem, config: Config) -> dict[str, str]:
    """The cache entries that the analysis reads, by step. They are the same with and without `--compile-only`."""
    return {step.name: entry for entry, step in build_steps(problem, config).items() if not step.needs_weights}


def reference_steps(problem: Problem) -> Steps:
    """The step that scores the unquantized model. Empty if the user gave that score, or the backend has no step."""
    windows, given = problem.record.quality_windows, problem.definition.quality.reference_perplexity
    step = problem.backend.reference_step(windows) if windows and not given else None
    return {_entry(problem, step, problem.toolchain.versions): step} if step else {}


def score_steps(problem: Problem, config: Config) -> Steps:
    """The step that scores this config. Empty if its quality cannot be measured."""
    windows = problem.record.quality_windows
    step = problem.backend.score_step(config, windows) if windows else None
    return {_entry(problem, step, problem.toolchain.versions, *build_steps(problem, config)): step} if step else {}


def all_steps(problem: Problem, config: Config) -> Steps:
    quality = reference_steps(problem) | score_steps(problem, config)
    return build_steps(problem, config) | analysis_steps(problem, config) | quality


def _entry(problem: Problem, step: BuildStep, *depends_on: object) -> str:
    return entry_name(step.name, {"backend": problem.backend.name, "key": step.key, "from": depends_on})
