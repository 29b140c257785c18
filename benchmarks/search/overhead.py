"""How long a proposal takes.

python -m benchmarks.search.overhead

The seconds of one proposal on two cores of an AMD EPYC, with a model for every limit: the median and the longest of
ten, the first of which follows a resume.

                                               After 24 trials  After 1,000 trials
    `iree`, the recommended space for SmolLM2  0.13, 0.37       0.26, 0.50
    `iree`, 10^12 combinations                 0.20, 0.31       0.38, 0.63
    `command`, 10^12 combinations              0.06, 0.33       0.21, 0.37
"""

import random
import statistics
import time
from collections.abc import Sequence

from benchmarks.search.replay import define
from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config
from tests.support.facts import judged
from tuner.search.proposal.proposer import Proposer
from tuner.study.judged import JudgedTrial
from tuner.study.learning import calibration, observe
from tuner.study.problem import Problem
from tuner.study.screen import Screen

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROPOSALS, _CALIBRATED = 10, 100


def invented_trial(problem: Problem, config: Config, number: int) -> JudgedTrial:
    """With failures and figures for every limit, so that every model is fitted."""
    generator = random.Random(number)
    if generator.random() < 0.1:
        return judged(problem.record, number, config, failure=(Outcome.CRASH, ""))
    figures = ("throughput", "time_to_first_token", "time_per_output_token", "run_seconds")
    measured = {name: generator.uniform(0.5, 1.2) for name in figures}
    profile = problem.backend.memory_profile(config)
    peak = round((profile.total.likely if profile else 2**28) * generator.uniform(0.98, 1.02))
    return judged(problem.record, number, config, **measured, peak_bytes=peak, perplexity_increase=0.01)


def proposal_seconds(problem: Problem, recorded: int) -> Sequence[float]:
    """The first is that of a study that was just resumed. Each includes calibrating the memory estimates."""
    space, generator = problem.space, random.Random(0)
    trials = [invented_trial(problem, space.complete(space.random_choice(generator)), n) for n in range(recorded)]
    screen, seconds = Screen(problem), []
    proposer = Proposer(problem, screen)
    for _ in range(_PROPOSALS):
        peaks = [peak for trial in trials[-_CALIBRATED:] if (peak := observe(problem.backend, trial))]
        started = time.perf_counter()
        screen.calibrate(calibration(problem.backend, peaks))
        config = proposer.propose(trials)
        seconds.append(time.perf_counter() - started)
        assert config is not None
        trials.append(invented_trial(problem, config, len(trials)))
    return seconds


def main() -> None:
    limits = {"memory": "700MiB", "time_to_first_token": "1s", "time_per_output_token": "1s"}
    knobs = {f"knob{number}": list(range(1, 11)) for number in range(12)}
    flags = {f"--flag{number}": list(range(1, 11)) for number in range(9)}
    sizes = {name: {"low": 1, "high": 10} for name in ("batch_size", "tile_rows", "prefill_chunk")}
    problems = {
        "iree, recommended space": define(model=_MODEL, limits=limits),
        "iree, 10^12 combinations": define(model=_MODEL, limits=limits, space={"dtype": "int8", **sizes, **flags}),
        "command, 10^12 combinations": define(
            backend={"name": "command", "run": ["true", "{config}"]}, limits=limits, space=knobs
        ),
    }
    for name, problem in problems.items():
        for recorded in (24, 1000):
            seconds = proposal_seconds(problem, recorded)
            print(f"{name}, {recorded} trials: median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
