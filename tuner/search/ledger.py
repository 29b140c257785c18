"""A study's trials while it is driven: the stored facts, and the verdicts that follow from them."""

from collections.abc import Callable, Iterable, Sequence

from storage.trials import Measurement, Trial, Verdict
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem
from tuner.study.verdict import Judge


class Ledger:
    def __init__(self, problem: Problem, facts: Sequence[Trial], save: Callable[[Trial], None]) -> None:
        self._problem = problem
        self._save = save
        self._under_way: set[int] = set()
        self.facts = list(facts)
        judge = Judge(problem, self.facts)
        self._references = judge.gate.references
        self._verdicts = [judge.verdict(trial) for trial in self.facts]
        self.trials = list(map(JudgedTrial.of, self.facts, self._verdicts))  # it is changed in place

    @property
    def has_new_outcomes(self) -> bool:
        """Whether a stored outcome no longer holds: a kill came before it was saved, or the rules are newer."""
        return any(trial.last_verdict.outcome != self._verdicts[trial.number].outcome for trial in self.facts)

    def save_verdicts(self) -> None:
        for trial in self.facts:
            if trial.last_verdict != self._verdicts[trial.number]:
                self._store(trial.number)

    def add(self, trial: Trial) -> JudgedTrial:
        """Takes a trial that has just been stored, and is now under way."""
        self.facts.append(trial)
        self._verdicts.append(Verdict())
        self.trials.append(JudgedTrial.of(trial, Verdict()))
        return self.begin(trial.number)

    def begin(self, number: int) -> JudgedTrial:
        """To the search the trial is now running. What is stored stands until it has a new measurement."""
        self._under_way.add(number)
        self.trials[number] = JudgedTrial.of(self.facts[number], Verdict())
        return self.trials[number]

    def end(self, number: int, measurement: Measurement) -> list[JudgedTrial]:
        """Returns the trial, and then the others whose verdict has changed because it is their reference."""
        self._under_way.discard(number)
        self.facts[number] = self.facts[number].with_measurement(measurement)
        judge = Judge(self._problem, self.facts)
        self._judge(judge, number)
        self._store(number)
        is_reference = judge.gate.references != self._references
        self._references = judge.gate.references
        twins = [trial for trial in self.trials if trial.measurement.twin is not None]
        changed = self._judge_again(judge, self.trials if is_reference else twins)
        return [self.trials[number], *(trial for trial in changed if trial.has_run)]

    def add_repeat(self, number: int, measurement: Measurement) -> JudgedTrial:
        """Stores a measurement that the trial's verdict does not rest on, and returns it as judged by itself."""
        trial = self.facts[number] = self.facts[number].with_measurement(measurement)
        self._store(number)
        return Judge(self._problem, self.facts).repeat(trial, len(trial.measurements) - 1)

    def mark_slowed(self, number: int, drift: float) -> None:
        """The trial's reading turns out to have been taken on a slowed machine."""
        trial = self.facts[number]
        self.facts[number] = trial.updated(later_drift=trial.later_drift | {self.trials[number].index: drift})
        self.trials[number] = JudgedTrial.of(self.facts[number], self._verdicts[number])
        self._store(number)

    def _judge_again(self, judge: Judge, trials: Iterable[JudgedTrial]) -> list[JudgedTrial]:
        numbers = [trial.number for trial in trials if trial.number not in self._under_way]
        changed = [number for number in numbers if judge.verdict(self.facts[number]) != self._verdicts[number]]
        for number in changed:
            self._judge(judge, number)
            self._store(number)
        return [self.trials[number] for number in changed]

    def _judge(self, judge: Judge, number: int) -> None:
        self._verdicts[number] = judge.verdict(self.facts[number])
        self.trials[number] = JudgedTrial.of(self.facts[number], self._verdicts[number])

    def _store(self, number: int) -> None:
        self.facts[number] = self.facts[number].updated(last_verdict=self._verdicts[number])
        self._save(self.facts[number])
