"""Copies what an earlier study learned into a new study's record, as far as it carries over."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from compile_backends.outcome import Outcome
from search_spaces.errors import InputError
from search_spaces.metrics import LATENCIES, LIMITED, PEAK
from storage.origin import EarlierFailures, EarlierResult, Origin
from storage.records import StudyRecord, TrialRecord
from tuner.proposal.facts import Facts
from tuner.proposal.inheritance import FIRST, Inheritance
from tuner.proposal.out_of_memory import OutOfMemory, ran_out
from tuner.study.failures import dropped_values, has_failed
from tuner.study.problem import Problem
from tuner.study.result import StudyResult

_MOST = 64  # results, and failures of each kind; the record is rewritten often, and sent to every worker
# A limit's figure carries over unless the studies differ in one of these.
_DEPENDS_ON = {
    "perplexity_increase": {"model", "backend"},
    "memory": {"model", "backend", "workload"},
    **{latency.name: {"model", "backend", "workload", "device"} for latency in LATENCIES},
}
# The other failures come from the machine, or from a timeout that the user may have raised.
_OF_THE_BUILD = (Outcome.COMPILE_ERROR, Outcome.UNSUPPORTED)
_OF_THE_CONFIG = (*_OF_THE_BUILD, Outcome.CRASH, Outcome.UNKNOWN)


def with_origin(record: StudyRecord, source: StudyResult) -> StudyRecord:
    return record.updated(origin=take_over(Problem.of(record), source, _problem_of(source.record)))


def take_over(problem: Problem, source: StudyResult, earlier: Problem | None) -> Origin:
    """`earlier` is the source's problem, unless its backend has been uninstalled."""
    differences = list(_differences(source.record, problem.record))
    facts = Facts(earlier) if earlier else None
    results, failures = _results(source, facts, differences), _failures(source, earlier, differences)
    origin = Origin(source.record.name, differences, results, failures)
    return replace(origin, notes=list(_notes(origin, problem, source.record)))


def _problem_of(record: StudyRecord) -> Problem | None:
    with contextlib.suppress(InputError, ImportError):
        return Problem.of(record)
    return None


def _differences(then: StudyRecord, now: StudyRecord) -> Iterator[str]:
    def compared(study: StudyRecord) -> dict[str, object]:
        device, tools = study.definition.device, study.toolchain
        hardware = (tools.target, tools.device_name, study.machine.accelerator, device.count or 1)
        return {
            "device": (device.name.lower(), device.memory, *hardware, device.name == "cpu" and study.machine.cores),
            "backend": study.backend,
            "toolchain": (tools.versions, tools.target_details, study.definition.backend.model_extra),
            # The rate only sizes the deployment, but a study without one is not served.
            "workload": (study.definition.workload.model_dump(exclude={"rate", "trace"}), bool(study.traffic)),
        }

    if now.model.differs_from(then.model) if now.model and then.model else now.model or then.model:
        yield "model"
    before = compared(then)
    yield from (what for what, value in compared(now).items() if value != before[what])


def _results(source: StudyResult, facts: Facts | None, differences: Collection[str]) -> list[EarlierResult]:
    carried = {name for name, causes in _DEPENDS_ON.items() if causes.isdisjoint(differences)}
    if source.record.traffic:  # a served trial's latencies are those of the load that its own limits allowed
        carried -= {latency.name for latency in LATENCIES}
    winner, results = source.best, []
    for trial in sorted(source.standings, key=lambda trial: trial is not winner):
        if not trial.has_run or (trial.disturbed and trial is not winner and not (winner and winner.disturbed)):
            continue
        objective = trial.objective or trial.objective_bound
        if winner and trial.outcome == Outcome.OK:  # a lucky first reading must not outrank the confirmed winner
            objective = min(objective or 0, winner.objective or 0)
        figures = {name: figure for name in carried if (figure := LIMITED[name].of(trial)) is not None}
        broken = [name for name, excess in trial.constraints.items() if excess > 0]
        if trial.peak_is_lower_bound and PEAK.limit not in broken:
            figures.pop("memory", None)
        speed = facts.roofline(trial.config) if facts else None
        result = EarlierResult(trial.config, objective, not trial.objective, speed and speed.objective, figures)
        results.append(replace(result, broken=[name for name in broken if name not in figures]))
    return sorted(results, key=lambda result: -(result.objective or 0))[:_MOST]


def _failures(source: StudyResult, earlier: Problem | None, differences: Collection[str]) -> EarlierFailures:
    """A build's cache entry names all that the build depends on. A run depends on the whole set-up."""
    failed = [trial for trial in source.trials if has_failed(trial)]
    builds = [trial.failed_artifact for trial in failed if trial.failed_artifact and trial.outcome in _OF_THE_BUILD]
    if differences or not earlier:
        return EarlierFailures(builds[-_MOST:])
    trials = source.trials[max((change.trials for change in source.record.changes), default=0) :]
    telling = [trial for trial in trials if trial.outcome in _OF_THE_CONFIG or not has_failed(trial)]
    return EarlierFailures(
        builds[-_MOST:],
        _configs([trial for trial in telling if has_failed(trial) and not trial.failed_artifact]),
        dropped_values(telling, earlier.space),
        source.record.run_memory_limit,
        _configs([trial for trial in trials if ran_out(trial)]),
        OutOfMemory(trials, earlier, Facts(earlier)).ceiling_bytes,
    )


def _configs(trials: Sequence[TrialRecord]) -> list[dict[str, object]]:
    return [trial.config for trial in trials[-_MOST:]]


def _notes(origin: Origin, problem: Problem, source: StudyRecord) -> Iterator[str]:
    inherited, differences = Inheritance(problem, facts := Facts(problem), origin), origin.differences
    set_up = f"another {_listed(differences)}" if differences else "the same model, device, toolchain and workload"
    yield f"starts from the study {origin.name}, which has {set_up}"
    if not origin.results:
        yield "it has no measured trial, so there is no result to take over"
    elif not inherited.observations:
        yield "none of its results is taken over: they set none of this space's knobs, or break its rules"
    else:
        first = min(FIRST, len(inherited.best))
        yield f"its best configs go first: up to {first}" if first else "none of its configs would keep the limits"
        if problem.definition.sampler.is_frugal:
            yield f"its results guide the search, and are not reported: {len(inherited.observations)}"
    if count := inherited.count_failures():
        yield f"its failures are not tried again: {count}"
    elif differences:
        yield "its failures, if any, do not carry over"
    if origin.results and facts.profile(problem.record.baseline):
        is_shared = _calibrated_for(source) == _calibrated_for(problem.record)
        yield f"its memory calibration {'is used' if is_shared else 'does not carry over'}"


def _calibrated_for(study: StudyRecord) -> object:
    """Measured peaks are stored under these, and every study that has the same ones reads them."""
    return study.definition.device.name, study.backend, study.toolchain.versions


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
