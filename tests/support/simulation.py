"""A study whose trials are answered by a function, for tests of what the search proposes."""

from compile_backends.base.interface import Backend, BuildStep, Subject, Toolchain
from compile_backends.base.outcome import Failure, Outcome
from search_spaces.devices import find_device
from search_spaces.knobs import Knob
from search_spaces.memory.profile import Allocation, MemoryProfile, Span
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_config, parse_space
from storage.records import StudyRecord, TrialRecord
from tuner.search.proposal.proposer import Proposer
from tuner.study.judge import failed, judge
from tuner.study.problem import Problem
from tuner.study.screen import Screen
from tuner.study.steps import build_steps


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
        self.trials.append(self._result(TrialRecord(number=len(self.trials), config=config)))
        self.screen.learn(self.trials[-1:])

    def _result(self, trial):
        estimate, study = self.screen.estimate(trial.config), self.problem.record
        trial = trial.updated(predicted_bytes=estimate.peak.likely if estimate else None)
        if refusal := self.screen.refusal(trial.config):
            return trial.updated(outcome=Outcome.SCREENED, constraints=refusal.constraints)
        built = {entry for earlier in self.trials for entry in earlier.artifacts.values()}
        entry = next(iter(build_steps(self.problem, trial.config)), None)
        if entry:
            cached = entry in built
            trial = trial.updated(artifacts={"module": entry}, compile_cached=cached, compile_seconds=60 * (not cached))
        answer = self._answer(trial.config)
        if isinstance(answer, Outcome):
            trial = trial.updated(failed_artifact=entry if answer == Outcome.COMPILE_ERROR else None)
            return failed(trial, study, Failure(answer, "it failed"))
        if study.compile_only:
            return trial.updated(outcome=Outcome.COMPILED)
        fields = answer if isinstance(answer, dict) else {"throughput": answer}
        return judge(trial.updated(objective=fields.get("throughput"), run_seconds=1, **fields), study)
