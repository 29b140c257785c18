"""The way of one trial: build, check its quality, run. It gathers facts; `study/verdict.py` judges them."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from compile_backends.base.outcome import Blame, Failure, Outcome
from compile_backends.runtime.code_analysis import CodeAnalysis
from search_spaces.exam import Exam, ExamRequest
from search_spaces.knobs import Config, config_key
from storage.artifact_cache import ArtifactCache, entry_name
from storage.home import Home
from storage.settings import interference_limit
from storage.trials import Measurement, Purpose, Run, Scores, Trial, now
from tuner.measure.method import Goal, Repeat
from tuner.measure.methods import exam_request, method_of
from tuner.search.time_budget import TimeBudget
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.limits import judged_unstored
from tuner.study.problem import Problem, Steps, analysis_steps, analyzed_entries, build_steps
from tuner.study.quality.check import QualityCheck
from tuner.study.quality.exams import Exams
from tuner.study.quality.gate import CHECKS, all_steps
from tuner.workers.deadline import OutOfTimeError
from tuner.workers.dispatch import Assignment, Job
from tuner.workers.remote import WorkerLostError
from tuner.workers.tasks import Built, Ran
from tuner.workers.work import BuildWork, Done, RunWork, Work

_SUBMISSIONS = 3  # of one piece of work, while the device is busy
_BUSY_PAUSE_SECONDS = 5
_RETRIES = 3  # how often a disturbed run is repeated
_PATIENCE_SECONDS = 20  # how long each retry waits for the machine to be quiet
_MEETS_THE_CONFIG = (Purpose.COMPILE, Purpose.SEARCH, Purpose.CHECK)  # the others only time a known build again


@dataclass
class Bench:
    """What all the runs of one study share."""

    problem: Problem
    home: Home
    time: TimeBudget
    facts: Sequence[Trial] = ()  # the study's trials as they stand at each moment, with the exams that they took
    cuts_short: bool = True  # whether a run may end early once it is far behind the best
    is_busy: bool = False  # retries did not help; they are skipped until a run is undisturbed
    drift: float | None = None  # how much slower than usual the known config ran when it was last checked

    def begin(self, purpose: Purpose, **known: Any) -> Measurement:
        return Measurement(purpose=purpose, updates=len(self.problem.record.updates), started_at=now(), **known)

    def measure(self, trial: JudgedTrial, others: Sequence[JudgedTrial], **known: Any) -> Job[Measurement]:
        """The search's own measurement of a trial."""
        begun = self.begin(Purpose.COMPILE if self.problem.record.compile_only else Purpose.SEARCH, **known)
        return _Attempt(self, trial.config, begun, f"trial {trial.number}", trial.number, others).run()

    def examine(self, trial: JudgedTrial, refused: Measurement) -> Job[Measurement]:
        """Gets the replies of a config that may not be timed, to have a reference for the others."""
        if self.problem.record.compile_only or not Exams(self.problem, ()).key(trial.config, refused.purpose):
            return refused
        examined = yield from _Attempt(self, trial.config, refused, "the reference", trial.number).run()
        return examined if examined.exam or examined.is_abandoned else refused

    def measure_again(self, trial: JudgedTrial, label: str, repeat: Repeat, log: str) -> Job[Measurement]:
        begun = self.begin(repeat.purpose, changes=trial.measurement.changes)
        return _Attempt(self, trial.config, begun, label, log, repeat=repeat, settled=trial.settled).run()


class _FailedError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@dataclass
class _Attempt:
    bench: Bench
    config: Config
    measurement: Measurement  # as far as it has come
    label: str
    log: str | int
    others: Sequence[JudgedTrial] = ()  # the study's trials, as they stand at each moment
    repeat: Repeat | None = None
    settled: Config = field(default_factory=dict)  # what the engine chose in the config's first run

    def _trial(self) -> Job[None]:
        purpose = self.measurement.purpose
        built = yield from self._compile()
        if self.measurement.refusal:  # it is wanted only as the reference
            return (yield from self._examine(self._exam_to_take()))
        if purpose == Purpose.SEARCH and self._finds_twin(built):
            return
        if purpose in _MEETS_THE_CONFIG:
            yield from self._analyze()
            if purpose == Purpose.COMPILE or not (yield from self._passes_quality()):
                return
        exam = self._exam_to_take()
        yield from self._time(exam if exam and not exam.command else None)  # the user's test may need much memory
        if exam and not self.measurement.exam and self._is_worth_an_exam():
            yield from self._examine(exam)

    def run(self) -> Job[Measurement]:
        with self._cache.using(all_steps(self._problem, self.config)):
            try:
                yield from self._through_lost_workers()
            except _FailedError as error:
                self._note(failure=error.failure)
            except OutOfTimeError:
                begun = self.bench.begin(self.measurement.purpose, is_abandoned=True)
                self.measurement = begun.updated(started_at=self.measurement.started_at)
        return self.measurement.updated(ended_at=now())

    def _through_lost_workers(self) -> Job[None]:
        """A lost worker says nothing about the config, but may have taken a build along, so the trial starts over."""
        losses = Counter[type]()
        while True:
            try:
                return (yield from self._trial())
            except WorkerLostError as error:
                losses[type(error)] += 1
                if losses[type(error)] == error.attempts:
                    cause = str(error).strip().partition("\n")[0]
                    evidence = f"its worker was lost {error.attempts} times: {cause}"
                    raise _FailedError(Failure(Outcome.CRASH, evidence, blame=Blame.WORKER)) from error

    def _compile(self) -> Job[Built]:
        steps, earlier = build_steps(self._problem, self.config), self.measurement.build
        activity = "checking the cache" if all(entry in self._cache for entry in steps) else "compiling"
        built = yield from self._build(activity, steps, {})
        self._note_of_build(
            seconds=(earlier.seconds or 0) + built.seconds,
            cached=not built.compiled and earlier.cached is not False,
            artifacts={step.name: entry for entry, step in steps.items()},
        )
        if built.failure:
            would_repeat = built.failure.kind not in (Outcome.ENVIRONMENT, Outcome.DEVICE_BUSY)
            self._note_of_build(failed_artifact=built.failed_entry if would_repeat else None)
            raise _FailedError(built.failure)
        return built

    def _finds_twin(self, built: Built) -> bool:
        settings = config_key(self._problem.backend.run_settings(self.config))
        binary = entry_name("binary", {"files": built.checksums, "settings": settings})
        twins = (t.number for t in self.others if t.build.binary == binary and t.has_run and not t.disturbed)
        self._note_of_build(binary=binary)
        self._note(twin=next(twins, None))
        return self.measurement.twin is not None

    def _analyze(self) -> Job[None]:
        if steps := analysis_steps(self._problem, self.config):
            inputs = analyzed_entries(self._problem, self.config)
            read = yield from self._build("reading the compiler's output", steps, inputs)
            notes = [f"the generated code was not analyzed: {read.failure.evidence}"] if read.failure else []
            self._note_of_build(code_analysis=read.analysis or CodeAnalysis(notes=notes))

    def _passes_quality(self) -> Job[bool]:
        self._note(scores=None)
        for check in (kind(self._problem) for kind in CHECKS):
            if steps := check.score_steps(self.config):
                yield from self._score(check, steps)
                if judged_unstored(self.config, self.measurement, self._problem.record).outcome == Outcome.OVER_LIMIT:
                    return False
        return True

    def _score(self, check: QualityCheck, steps: Steps) -> Job[None]:
        scored = yield from self._build("scoring", check.reference_steps(), {})
        if failure := scored.failure:  # no other config would fare better
            evidence = f"no reference {check.measures}: {failure.evidence}"
            failure = Failure(Outcome.ENVIRONMENT, evidence, check.without_reference, blame=Blame.MACHINE)
        else:
            scored = scored.then((yield from self._build("scoring", steps, self.measurement.build.artifacts)))
            failure = scored.failure
        figure = None if failure else check.figure_from_steps(scored.perplexities)
        earlier = self.measurement.scores or Scores(seconds=0)
        figures = earlier.figures | ({} if figure is None else {check.metric.name: figure})
        self._note(scores=Scores(seconds=earlier.seconds + scored.seconds, figures=figures))
        if failure:
            raise _FailedError(failure)

    def _time(self, exam: ExamRequest | None) -> Job[None]:
        """A disturbed run is repeated. If the last one is disturbed too, it is kept and marked."""
        bench, seconds = self.bench, 0.0
        for retries in range(_RETRIES + 1):
            is_clean = not (retries or bench.is_busy or bench.drift)
            ran = yield from self._run_once(exam, is_retry=bool(retries), may_cut_short=is_clean and bench.cuts_short)
            if ran.report.exam:
                self._note(exam=Exam.from_json(ran.report.exam))
            seconds += ran.seconds - (ran.report.exam["seconds"] if ran.report.exam else 0)
            exam = None if self.measurement.exam else exam
            run = self._as_stored(ran).updated(seconds=seconds, retries=retries)
            is_timed = ran.failure.kind == Outcome.TIMEOUT if ran.failure else run.is_timed
            is_interfered = is_timed and (ran.interference or 0) > interference_limit()
            if not is_interfered or (bench.is_busy and not is_clean) or not bench.time.can_repeat(ran.seconds):
                break
        if is_timed:
            bench.is_busy = is_interfered
        drift = bench.drift if is_timed and not self.repeat else None
        self._note(run=run.updated(is_interfered=is_interfered, drift=drift), failure=ran.failure)

    def _run_once(self, exam: ExamRequest | None, *, is_retry: bool, may_cut_short: bool) -> Job[Ran]:
        problem, repeat = self._problem, self.repeat
        leader = self._throughput_to_beat() if may_cut_short else None
        give_up_below = problem.hopeless_share * (leader or 0) if may_cut_short and not repeat else None
        seconds = repeat.seconds if repeat else self.bench.time.run_seconds(self.others)
        goal = Goal(leader, repeat, exam, give_up_below, seconds)
        work = RunWork(
            request=method_of(problem.backend).request(problem, self.config, goal),
            devices=self._devices,
            patience_seconds=_PATIENCE_SECONDS if is_retry else 0,
            **self._order({**self.config, **self.settled}, self.measurement.build.artifacts),
        )
        return (yield from self._submit("disturbed, so measuring again" if is_retry else "measuring", work))

    def _exam_to_take(self) -> ExamRequest | None:
        """The search asks once for each set of weights and kernels. A later exam is taken under load."""
        exams, purpose = Exams(self._problem, self.bench.facts), self.measurement.purpose
        if purpose in _MEETS_THE_CONFIG:
            self._note(exam_key=(key := exams.key(self.config, purpose)))
            is_due = bool(key) and not exams.is_complete(exams.of(self.measurement))
        else:
            can_be_loaded = exams.questions and self._problem.backend.serves and not self.measurement.changes
            is_due = bool(self.repeat and self.repeat.is_examined and can_be_loaded)
        if not is_due:
            return None
        return exams.request(self.config, is_under_load=bool(self.repeat), with_command=purpose in _MEETS_THE_CONFIG)

    def _is_worth_an_exam(self) -> bool:
        """In the search, a config that breaks a limit has lost already. It may still be the reference."""
        measurement = self.measurement
        if measurement.failure or not measurement.is_of_search:
            return not measurement.failure
        is_within_limits = judged_unstored(self.config, measurement, self._problem.record).outcome == Outcome.OK
        return is_within_limits or Exams(self._problem, self.bench.facts).may_become_reference(self.config)

    def _examine(self, request: ExamRequest | None) -> Job[None]:
        if not request:
            return
        config = {**self.config, **self.measurement.report.settled}
        order = self._order(config, self.measurement.build.artifacts)
        work = RunWork(request=exam_request(self._problem, request), devices=self._devices, **order)
        ran = yield from self._submit("checking its replies", work)
        not_taken = Exam(error=f"it failed when asked: {ran.failure.evidence if ran.failure else 'it gave no result'}")
        exam = Exam.from_json(ran.report.exam) if ran.report.exam else not_taken
        self._note(exam=replace(exam, seconds=ran.seconds))
        if request.command and exam.score is None and request.asks_twice:  # no other config would fare better
            # Its output may quote private data, so only its owner gets to see that.
            show = shlex.join(["tuner", "show", self._problem.record.name, "--replies", str(self.log)])
            evidence = f"{exam.error}; `{show}` prints its output"
            advice = "mend the test, and resume the study"
            raise _FailedError(Failure(Outcome.ENVIRONMENT, evidence, advice, blame=Blame.MACHINE))

    def _as_stored(self, ran: Ran) -> Run:
        return Run(
            report=replace(ran.report, exam=None, settled={**self.settled, **ran.report.settled}),
            seconds=ran.seconds,
            host=ran.host,
            devices=self._devices,
            replicas=self._problem.replicas(self.config),
            interference=ran.interference,
        )

    def _throughput_to_beat(self) -> float | None:
        """That of one replica of this config, at which it would equal the best."""
        best = best_of(self.others)
        return best.objective / self._problem.replicas(self.config) if best and best.objective else None

    def _build(self, activity: str, steps: Steps, given: Mapping[str, str]) -> Job[Built]:
        """Builds one step at a time, since each may be best done on another node."""
        built, inputs = Built({}), dict(given)
        for entry, step in steps.items():
            work = BuildWork(
                step=step.name,
                entry=entry,
                devices=self._devices if step.kind == "device" else 0,
                memory_bytes=step.memory_bytes,
                **self._order(self.config, inputs),
            )
            built = built.then((yield from self._submit(activity, work)))
            if built.failure:
                break
            inputs[step.name] = entry
        return built

    def _submit(self, activity: str, work: Work[Done]) -> Job[Done]:
        """Tries again while the device is busy, and once after a kill from outside. Neither is the config's fault."""
        was_killed = False
        for _ in range(_SUBMISSIONS):
            done: Done = yield Assignment(self.label, activity, work)
            if done.failure and done.failure.is_accident and not was_killed:
                was_killed = True
                activity += " (the last attempt was killed from outside)"
            elif done.failure and done.failure.kind == Outcome.DEVICE_BUSY:
                work = replace(work, pause_seconds=_BUSY_PAUSE_SECONDS)
            else:
                break
        return done

    def _order(self, config: Config, inputs: Mapping[str, str]) -> dict[str, Any]:
        study, home = self._problem.record, self.bench.home
        log = home.log(study.id, self.log)
        return {"study": study, "home": home, "log": log, "config": config, "inputs": dict(inputs)}

    @property
    def _problem(self) -> Problem:
        return self.bench.problem

    @property
    def _cache(self) -> ArtifactCache:
        return ArtifactCache(self.bench.home.cache)

    @property
    def _devices(self) -> int:
        return self._problem.devices_for(self.config)

    def _note(self, **fields: object) -> None:
        self.measurement = self.measurement.updated(**fields)

    def _note_of_build(self, **fields: object) -> None:
        self._note(build=self.measurement.build.updated(**fields))
