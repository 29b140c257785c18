"""The exams that a study's trials have taken: whose is the reference, which may be shared, and what to ask next."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from compile_backends.shared.user_commands.template import Template
from search_spaces.exam import MODEL, URL, Exam, ExamRequest
from search_spaces.knobs import Config, is_flag
from storage.artifact_cache import entry_name
from storage.trials import Measurement, Purpose, Trial
from tuner.study.problem import Problem
from tuner.study.quality.check import knows_its_knobs, lossy_settings
from tuner.study.quality.perplexity import PerplexityCheck, has_perplexity

OWN_PLACEHOLDERS = {"url": URL, "model": MODEL}
_COMMAND_SECONDS = 1800
_UNKNOWN_BATCH = 32
_MOST_AT_ONCE = 256
_AT_ONCE = 4  # in the search, where a server's batch size is not known


class Reference(NamedTuple):
    number: int  # of its trial
    exam: Exam
    is_lossy: bool


class Exams:
    def __init__(self, problem: Problem, trials: Sequence[Trial]) -> None:
        self._problem = problem
        self._trials = trials
        quality = problem.definition.quality
        self.questions = problem.record.questions if problem.definition.limits.divergence is not None else ()
        self.command = quality.command if quality.command and quality.enabled else ()

    def of(self, measurement: Measurement) -> Exam | None:
        """Its own, or else that of another measurement with the same weights and kernels."""
        return measurement.exam or self._by_key.get(measurement.exam_key or "")

    def is_complete(self, exam: Exam | None) -> bool:
        has_answers = not self.questions or bool(exam and exam.has_answers)
        return has_answers and (not self.command or bool(exam and exam.score is not None))

    def reference(self, has_result: Callable[[Exam], bool]) -> Reference | None:
        """The unquantized model, by preference the baseline. Else the baseline, once its perplexity is known.

        The knobs of a user's own server may mean anything, so there the baseline counts as the model.
        """
        problem, found = self._problem, []
        baselines = (0, problem.record.baseline_trial)  # the first stays the reference if an update names another
        for trial, measurement in self._searched():
            if (exam := self.of(measurement)) and has_result(exam):
                is_baseline = trial.number in baselines
                is_lossy = bool(lossy_settings(problem, trial.config)) and (knows_its_knobs(problem) or not is_baseline)
                if not is_lossy or (is_baseline and has_perplexity(measurement)):
                    found.append(Reference(trial.number, exam, is_lossy))
        return min(found, key=lambda each: (each.is_lossy, each.number not in baselines), default=None)

    def key(self, config: Config, purpose: Purpose) -> str | None:
        """Equal for configs with the same weights and kernels. None if the study has no exam."""
        if not self.questions and not self.command:
            return None
        problem = self._problem
        known = problem.backend.served_quality_key(config) or list(PerplexityCheck(problem).score_steps(config))
        parts = {
            "numerics": known or config,
            "flags": {name: value for name, value in config.items() if is_flag(name)},
            "is_today": purpose == Purpose.CHECK,  # a stored exam says nothing of today's server
            "command": self._filled(config),
            "from": [problem.toolchain.target, problem.toolchain.versions],
        }
        return entry_name("exam", parts)

    def may_become_reference(self, config: Config) -> bool:
        is_baseline = config == self._problem.record.baseline
        is_first = not self.reference(self.is_complete) and not lossy_settings(self._problem, config)
        return is_baseline or is_first

    def request(self, config: Config, *, is_under_load: bool, with_command: bool) -> ExamRequest:
        """A reference is asked one question at a time, so that no fault of batching gets into it."""
        problem, timeouts = self._problem, self._problem.definition.timeouts
        batch = problem.backend.standard_knobs(config).get("batch_size")
        is_reference = not is_under_load and self.may_become_reference(config)
        if is_under_load:
            at_once = min(max(2, batch or _UNKNOWN_BATCH), _MOST_AT_ONCE)
        else:
            at_once = 1 if is_reference else max(1, min(batch or _AT_ONCE, len(self.questions)))
        command = self._filled(config) if with_command else ()
        return ExamRequest(
            self.questions,
            at_once,
            seconds=timeouts.quality or problem.backend.run_timeout_seconds,
            asks_twice=is_reference,
            command=command,
            command_folder=problem.record.folder,
            command_seconds=(timeouts.quality or _COMMAND_SECONDS) if command else 0,
        )

    def _filled(self, config: Config) -> tuple[str, ...]:
        return tuple(Template(self.command).fill(config, OWN_PLACEHOLDERS))

    def _searched(self) -> Iterator[tuple[Trial, Measurement]]:
        return ((trial, each) for trial in self._trials for each in trial.measurements if each.is_of_search)

    @functools.cached_property
    def _by_key(self) -> dict[str, Exam]:
        taken = ((each.exam_key, each.exam) for trial in self._trials for each in trial.measurements)
        return {key: exam for key, exam in taken if key and exam and self.is_complete(exam)}
