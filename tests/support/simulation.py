"""A study whose trials are answered by a function, for tests of what the search proposes."""

from compile_backends.base.interface import Backend, BuildStep, Subject, Toolchain
from compile_backends.base.outcome import Outcome
from search_spaces.devices import find_device
from search_spaces.knobs import Knob
from search_spaces.memory.profile import Allocation, MemoryProfile, Span
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_config, parse_space
from storage.records import StudyRecord
from storage.trials import Purpose
from tests.support.facts import judged
from tuner.search.proposal.proposer import Proposer
from tuner.study.problem import Problem, build_steps
from tuner.study.screen import Screen


class SimulatedBackend(Backend):
    name, needs_model = "simulated", False

    def __init__(self, subject, knobs, memory, doubt):
        super().__init__(subject)
        self._knobs, self._memory, self._doubt = knobs, memory, doubt

    def knobs(self):
        return self._knobs

    def memory_profile(self, config):
        if not self._memory:
            return None
        weights, nothing = Span.exactly(10), Span.exactly(0)
        rest = Span.around(self._memory(config) - 10, 1 - self._doubt, 1 + self._doubt)
        return MemoryProfile(weights, nothing, rest, nothing, 0, Allocation("all", 0))

    def build_steps(self, config, toolchain):
        key = {knob.name: config[knob.name] for knob in self._knobs if knob.compile_time}
        return [BuildStep("module", key, None)] if key else []

    recommended_space = probe = run_command = write_deployment = None


class Simulation:
    """`answer(config)` gives a throughput, a failure's outcome, or fields of the trial. `memory` is the prediction."""

    def __init__(
        self, space, answer, *, compiled=(), active=None, memory=None, doubt=0.5, cache=(), record=None, **definition
    ):
        definition = parse_definition({"space": space, **definition})
        knobs = [
            Knob(name, "", values[0], compile_time=name in compiled, active=(active or {}).get(name, lambda _: True))
            for name, values in space.items()
            if name != "env"
        ]
        backend = SimulatedBackend(
            Subject(None, find_device(definition.device), definition.workload), knobs, memory, doubt
        )
        parsed = parse_space(knobs, space, definition.rules)
        study = StudyRecord(
            name="simulated",
            definition=definition,
            folder="",
            model=None,
            backend=backend.name,
            toolchain=Toolchain({}, "", ["0"]),
            space=space,
            baseline=parse_config(parsed, definition.baseline, "baseline"),
            memory_limit=definition.limits.memory or 2**40,
            quality_windows=[],
            **record or {},
        )
        self.problem, self._answer, self.trials = Problem(study, backend, parsed), answer, []
        self.screen = Screen(self.problem)
        self.proposer = Proposer(self.problem, self.screen, cache)

    @property
    def configs(self):
        return [trial.config for trial in self.trials]

    def run(self, count=10_000):
        """Goes on for so many trials, or until nothing is proposed."""
        for _ in range(count):
            if (config := self.proposer.propose(self.trials)) is None:
                break
            self.attempt(config)
        return self

    def attempt(self, config):
        self.trials.append(judged(self.problem.record, len(self.trials), config, **self._figures(config)))
        self.screen.learn(self.trials[-1:])

    def _figures(self, config):
        estimate = self.screen.estimate(config)
        figures = {"predicted_bytes": estimate.peak.likely if estimate else None}
        if refusal := self.screen.refusal(config):
            return figures | {"refusal": refusal}
        built = {entry for earlier in self.trials for entry in earlier.build.artifacts.values()}
        entry = next(iter(build_steps(self.problem, config)), None)
        if entry:
            cached = entry in built
            figures |= {"artifacts": {"module": entry}, "compile_cached": cached, "compile_seconds": 60 * (not cached)}
        answer = self._answer(config)
        if isinstance(answer, Outcome):
            failed_artifact = entry if answer == Outcome.COMPILE_ERROR else None
            return figures | {"failed_artifact": failed_artifact, "failure": (answer, "it failed")}
        if self.problem.record.compile_only:
            return figures | {"purpose": Purpose.COMPILE}
        return figures | {"run_seconds": 1} | (answer if isinstance(answer, dict) else {"throughput": answer})
