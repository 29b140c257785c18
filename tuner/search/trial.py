"""The way of one trial: build, check its quality, run, judge."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compile_backends.base.outcome import Blame, Failure, Outcome
from compile_backends.runtime.code_analysis import CodeAnalysis
from search_spaces.knobs import Config, config_key
from storage.artifact_cache import ArtifactCache, entry_name
from storage.home import Home
from storage.records import TrialRecord, now
from storage.settings import interference_limit
from tuner.measure.method import Purpose, Repeat
from tuner.measure.methods import method_of
from tuner.search.measurement import judged
from tuner.study.judge import failed, judge_quality
from tuner.study.problem import Problem
from tuner.study.result import best_of
from tuner.study.steps import (
    Steps,
    all_steps,
    analysis_steps,
    analyzed_entries,
    build_steps,
    reference_steps,
    score_steps,
)
from tuner.workers.dispatch import Assignment, Job
from tuner.workers.remote import WorkerLostError
from tuner.workers.tasks import Built
from tuner.workers.work import Build, Done, Run, Work

_ATTEMPTS, _BUSY_PAUSE_SECONDS = 3, 5
_REPEATS = 3  # how often a disturbed reading is repeated
_PATIENCE_SECONDS = 20  # how long each repeat waits for the machine to be quiet


@dataclass
class Bench:
    """What all the runs of one study share."""

    problem: Problem
    home: Home
    reuses_scores: bool = True  # whether a server's cached perplexity may stand in for scoring it
    cuts_short: bool = True  # whether a run may end early once it is far behind the best
    is_busy: bool = False  # retries did not help; they are skipped until a run is undisturbed
    drift: float | None = None  # how much slower than usual the known config ran when it was last checked

    def measure_again(self, trial: TrialRecord, label: str, repeat: Repeat, log: str) -> Job[TrialRecord]:
        blank = TrialRecord(number=trial.number, config=trial.config, settled=trial.settled)
        again = Trial(self, blank, (), label, log, repeat)
        return again.go_through(again.measure)


@dataclass
class Trial:
    bench: Bench
    record: TrialRecord
    others: Sequence[TrialRecord]  # the study's trials, as they stand at each moment
    label: str
    log: str | None = None  # the name of the log to write to; by default the trial's number
    repeat: Repeat | None = None

    def run(self) -> Job[TrialRecord]:
        if self.problem.record.compile_only:
            return self.go_through(self._analyze, lambda _: self._note(outcome=Outcome.COMPILED))
        return self.go_through(self._skip_if_seen, self._analyze, self._check_quality, self.measure)

    def go_through(self, *stages: Callable[[Built], Job[None] | None]) -> Job[TrialRecord]:
        """Builds, and then takes the stages in turn until one ends the trial."""
        steps, losses = build_steps(self.problem, self.record.config), Counter[type]()
        self._note(started_at=now())
        with self._cache.using(all_steps(self.problem, self.record.config)):
            while True:
                try:
                    built = yield from self._compile(steps)
                    for stage in stages:
                        if self.record.outcome == Outcome.RUNNING:
                            yield from stage(built) or ()
                    break
                except WorkerLostError as error:  # it says nothing about the config, but may have taken a build along
                    losses[type(error)] += 1
                    if losses[type(error)] == error.attempts:
                        cause = str(error).strip().partition("\n")[0]
                        evidence = f"its worker was lost {error.attempts} times: {cause}"
                        self._fail(Failure(Outcome.CRASH, evidence, blame=Blame.WORKER))
                        break
        return self.record.updated(ended_at=now())

    def _compile(self, steps: Steps) -> Job[Built]:
        activity = "checking the cache" if all(entry in self._cache for entry in steps) else "compiling"
        built = yield from self._build(activity, steps, {})
        self._note(
            compile_seconds=(self.record.compile_seconds or 0) + built.seconds,
            compile_cached=not built.compiled and self.record.compile_cached is not False,
            artifacts={step.name: entry for entry, step in steps.items()},
        )
        if built.failure:
            repeatable = built.failure.kind not in (Outcome.ENVIRONMENT, Outcome.DEVICE_BUSY)
            self._note(failed_artifact=built.failed_entry if repeatable else None)
            self._fail(built.failure)
        return built

    def _analyze(self, _: Built) -> Job[None]:
        if not (steps := analysis_steps(self.problem, self.record.config)):
            return
        inputs = analyzed_entries(self.problem, self.record.config)
        read = yield from self._build("reading the compiler's output", steps, inputs)
        notes = [f"the generated code was not analyzed: {read.failure.evidence}"] if read.failure else []
        self._note(code_analysis=read.analysis or CodeAnalysis(notes=notes))

    def _skip_if_seen(self, built: Built) -> None:
        settings = config_key(self.problem.backend.run_settings(self.record.config))
        binary = entry_name("binary", {"files": built.checksums, "settings": settings})
        self._note(binary=binary)
        twins = (other for other in self.others if other.binary == binary and other.has_run and not other.disturbed)
        if twin := next(twins, None):
            reason = f"it built the same binary as trial {twin.number}"
            bound = twin.objective or twin.objective_bound
            self._note(outcome=Outcome.SCREENED, reason=reason, objective_bound=bound, constraints=twin.constraints)

    def _check_quality(self, built: Built) -> Job[None]:
        if not (score := score_steps(self.problem, self.record.config)):
            return
        reference, given = reference_steps(self.problem), self.problem.definition.quality.reference_perplexity
        scored = yield from self._build("scoring", reference, {})
        if not scored.failure:
            scored = scored.then((yield from self._build("scoring", score, self.record.artifacts)))
        self._note(quality_seconds=scored.seconds)
        if scored.failure and scored.failed_entry in reference:  # no other config would fare better
            advice = "give quality.reference_perplexity in the study file"
            evidence = f"no reference perplexity: {scored.failure.evidence}"
            self._fail(Failure(Outcome.ENVIRONMENT, evidence, advice, blame=Blame.MACHINE))
        elif scored.failure:
            self._fail(scored.failure)
        elif unquantized := given or scored.perplexities.get("reference"):
            self.record = judge_quality(self.record, self.problem.record, scored.perplexities["score"], unquantized)

    def measure(self, _: Built) -> Job[None]:
        """A disturbed reading is repeated. If the last one is disturbed too, it is kept and marked."""
        bench, config, seconds = self.bench, self.record.config, 0.0
        method = method_of(self.problem.backend)
        for repeats in range(_REPEATS + 1):
            # Only a clean reading may cut a config short.
            is_clean = not (repeats or bench.is_busy or bench.drift)
            leader = self._throughput_to_beat() if is_clean and bench.cuts_short else None
            run = Run(
                request=method.request(self.problem, config, Purpose(leader, self.repeat, bench.reuses_scores)),
                devices=self._devices,
                patience_seconds=_PATIENCE_SECONDS if repeats else 0,
                **self._order(self.record.config_as_run, self.record.artifacts),
            )
            ran = yield from self._attempt("disturbed, so measuring again" if repeats else "measuring", run)
            reading, seconds = judged(self.record, ran, self.problem), seconds + ran.seconds
            is_timed = reading.is_whole or reading.outcome in (Outcome.TIMEOUT, Outcome.CUT_SHORT)
            is_disturbed = is_timed and (ran.interference or 0) > interference_limit()
            if not is_disturbed or (bench.is_busy and not is_clean):
                break
        if is_timed:
            bench.is_busy = is_disturbed
        drift = bench.drift if is_timed and not self.repeat else None
        self.record = reading.updated(
            run_seconds=seconds, repeats=reading.repeats + repeats, drift=drift, disturbed=is_disturbed or bool(drift)
        )

    def _throughput_to_beat(self) -> float | None:
        """That of one replica of this config, at which it would equal the best."""
        best = best_of(self.others)
        return best.objective / self.problem.replicas(self.record.config) if best and best.objective else None

    def _build(self, activity: str, steps: Steps, given: Mapping[str, str]) -> Job[Built]:
        """Builds one step at a time, since each may be best done on another node."""
        built, inputs = Built({}), dict(given)
        for entry, step in steps.items():
            devices = self._devices if step.kind == "device" else 0
            work = Build(
                step=step.name,
                entry=entry,
                devices=devices,
                memory_bytes=step.memory_bytes,
                **self._order(self.record.config, inputs),
            )
            built = built.then((yield from self._attempt(activity, work)))
            if built.failure:
                break
            inputs[step.name] = entry
        return built

    def _attempt(self, activity: str, work: Work[Done]) -> Job[Done]:
        """Tries again while the device is busy, and once after a kill from outside. Neither is the config's fault."""
        was_killed = False
        for _ in range(_ATTEMPTS):
            done: Done = yield Assignment(f"{self.label}: {activity}", work)
            if done.failure and done.failure.is_accident and not was_killed:
                was_killed, activity = True, f"{activity} (the last attempt was killed from outside)"
            elif done.failure and done.failure.kind == Outcome.DEVICE_BUSY:
                work = replace(work, pause_seconds=_BUSY_PAUSE_SECONDS)
            else:
                break
        return done

    def _order(self, config: Config, inputs: Mapping[str, str]) -> dict[str, Any]:
        study = self.problem.record
        home = self.bench.home
        log = home.log(study.id, self.log or self.record.number)
        return {"study": study, "home": home, "log": log, "config": config, "inputs": dict(inputs)}

    @property
    def problem(self) -> Problem:
        return self.bench.problem

    @property
    def _cache(self) -> ArtifactCache:
        return ArtifactCache(self.bench.home.cache)

    @property
    def _devices(self) -> int:
        return self.problem.devices_for(self.record.config)

    def _note(self, **fields: object) -> None:
        self.record = self.record.updated(**fields)

    def _fail(self, failure: Failure) -> None:
        self.record = failed(self.record, self.problem.record, failure)
