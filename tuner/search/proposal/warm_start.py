"""Makes the warm start of `run --from`: a copy of what an earlier study learned, as far as it carries over."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from compile_backends.base.outcome import Outcome
from search_spaces.devices import find_device
from search_spaces.knobs import Config, as_text
from search_spaces.metrics import LATENCIES, LIMITED
from storage.records import EarlierFailures, EarlierResult, StudyRecord, WarmStart
from tuner.search.proposal.facts import Facts, build_of
from tuner.search.proposal.guide import is_foreign_baseline
from tuner.search.proposal.out_of_memory import OutOfMemory, ran_out
from tuner.search.proposal.warm_start_hints import WarmStartHints
from tuner.study.disturbance import as_evidence, undisturbed
from tuner.study.failures import dropped_values, has_failed
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem
from tuner.study.result import StudyResult
from tuner.study.setup import Part, Setup, differences

_MOST = 64  # results, and failures of each kind; the record is rewritten often, and sent to every worker
# The words in which a warm start says how the two studies differ.
_WORDS = {
    "model": Part.MODEL,
    "device": Part.DEVICE | Part.DEVICE_COUNT | Part.HARDWARE,
    "backend": Part.BACKEND,
    "toolchain": Part.SCRIPTS | Part.VERSIONS | Part.OPTIONS,
    "workload": Part.METHOD | Part.REQUESTS | Part.CONTEXT,
}
_OF_ONE_BACKEND = Part.TARGET | _WORDS["toolchain"]  # each backend has its own names for a target, and its own tools
# A limit's figure carries over unless the studies differ in one of these.
_DEPENDS_ON = {
    "perplexity_increase": {"model", "backend"},
    "divergence": {"model", "backend", "workload"},
    "memory": {"model", "backend", "workload"},
    **{latency.name: {"model", "backend", "workload", "device"} for latency in LATENCIES},
}
# The other failures come from the machine, or from a timeout that the user may have raised.
_OF_THE_BUILD = (Outcome.COMPILE_ERROR, Outcome.UNSUPPORTED)
_OF_THE_CONFIG = (*_OF_THE_BUILD, Outcome.CRASH, Outcome.UNKNOWN)


def with_warm_start(record: StudyRecord, source: StudyResult) -> StudyRecord:
    return record.updated(origin=make_warm_start(Problem.of(record), source, source.problem))


def make_warm_start(problem: Problem, source: StudyResult, earlier: Problem | None) -> WarmStart:
    """`earlier` is the source's problem, unless its backend has been uninstalled."""
    differing = list(_what_differs(source.record, problem.record))
    source = _in_todays_knobs(source, earlier) if earlier else source
    failures = _failed_runs(source, earlier) if earlier and not differing else EarlierFailures()
    failures = replace(failures, builds=_failed_builds(source, problem))
    start = WarmStart(source.record.name, differing, _results(source, earlier, differing), failures)
    return replace(start, notes=list(_notes(start, problem, source.record)))


def _what_differs(earlier: StudyRecord, study: StudyRecord) -> Iterator[str]:
    then, now = Setup.of(earlier), Setup.of(study)
    ignored = Part(0) if earlier.backend == study.backend else _OF_ONE_BACKEND
    for word, named in _WORDS.items():
        parts = named & ~ignored
        # A script, variable or library that only the new study has may be what cures an old failure.
        if differences(then, now, parts) or differences(now, then, parts & Part.PROBED):
            yield word


def _in_todays_knobs(source: StudyResult, earlier: Problem) -> StudyResult:
    """A backend may have gained knobs since the study ran."""
    return replace(source, facts=[t.updated(config=earlier.space.complete(t.config)) for t in source.facts])


def _results(source: StudyResult, earlier: Problem | None, differing: Collection[str]) -> list[EarlierResult]:
    carried = {name for name, causes in _DEPENDS_ON.items() if causes.isdisjoint(differing)}
    if source.record.traffic:  # a served trial's latencies are those of the load that its own limits allowed
        carried -= {latency.name for latency in LATENCIES}
    winner, results = source.best, []
    for trial in as_evidence(sorted(source.standings, key=lambda trial: trial is not winner)):
        if not (trial.has_run or (trial.set_aside == "excluded" and trial.objective)):
            continue
        if earlier and is_foreign_baseline(trial, earlier) and not (winner and winner.number == trial.number):
            continue
        objective = trial.objective or trial.objective_bound
        if winner and source.confirmation and trial.outcome == Outcome.OK:  # the best single readings are too high
            objective = min(objective or 0, undisturbed(winner))
        figures = {name: figure for name in sorted(carried) if (figure := LIMITED[name].of(trial)) is not None}
        broken = [name for name, excess in trial.constraints.items() if excess > 0 and name in LIMITED]
        unknown = [name for name in broken if name not in figures and name not in trial.unchecked]
        guess = _roofline(earlier, trial.config) if earlier else None
        results.append(EarlierResult(trial.config, objective, not trial.objective, guess, figures, unknown))
    return sorted(results, key=lambda result: -(result.objective or 0))[:_MOST]


def _roofline(problem: Problem, config: Config) -> float | None:
    speed = None if problem.backend.why_illegal(config) else Facts(problem).roofline(config)
    return speed.objective if speed else None


def _failed_builds(source: StudyResult, problem: Problem) -> list[str]:
    """Those that the new study could need. A cache entry's name covers all that the build depends on."""
    if source.record.backend != problem.record.backend:
        return []
    failed = {
        t.build.failed_artifact: t.config
        for t in source.trials
        if t.build.failed_artifact and t.outcome in _OF_THE_BUILD
    }
    configs = {entry: problem.space.complete({**problem.record.baseline, **config}) for entry, config in failed.items()}
    legal = {entry: config for entry, config in configs.items() if not problem.backend.why_illegal(config)}
    return [entry for entry, config in legal.items() if entry in build_of(problem, config)][-_MOST:]


def _failed_runs(source: StudyResult, earlier: Problem) -> EarlierFailures:
    trials = source.trials[max((change.trials for change in source.record.changes), default=0) :]
    telling = [trial for trial in trials if trial.outcome in _OF_THE_CONFIG or not has_failed(trial)]
    return EarlierFailures(
        configs=_configs([trial for trial in telling if has_failed(trial) and not trial.build.failed_artifact]),
        dropped=dropped_values(telling, earlier.space),
        memory_limit=source.record.run_memory_limit,
        out_of_memory=_configs([trial for trial in trials if ran_out(trial)]),
        too_much_bytes=OutOfMemory(trials, earlier, Facts(earlier)).ceiling_bytes,
    )


def _configs(trials: Sequence[JudgedTrial]) -> list[dict[str, object]]:
    return [trial.config for trial in trials[-_MOST:]]


def _notes(start: WarmStart, problem: Problem, source: StudyRecord) -> Iterator[str]:
    facts, differing = Facts(problem), start.differences
    hints = WarmStartHints(problem, facts, start)
    set_up = f"another {_listed(differing)}" if differing else "the same model, device, toolchain and workload"
    yield f"starts from the study {start.name}, which has {set_up}"
    if not start.results:
        yield "it has no measured trial, so there is no result to take over"
    elif not hints.observations:
        yield "none of its results is taken over: they set none of this space's knobs, or break its rules"
    else:
        yield "its best configs go first, if they fit" if hints.best else "none of its configs keeps the limits"
        if problem.definition.sampler.is_frugal:
            yield f"the search is guided by {len(hints.observations)} of its results, but reports none"
    if count := hints.count_failures():
        yield f"the search leaves out {count} of its failures"
    elif differing:
        yield "its failures, if any, do not carry over"
    if dropped := [f"{name}={as_text(v)}" for name, values in start.failures.dropped.items() for v in values]:
        yield f"the values that always failed in it are left out: {', '.join(dropped)}"
    if start.results and facts.profile(problem.record.baseline):
        is_shared = _calibrated_for(source) == _calibrated_for(problem.record)
        yield f"its memory calibration {'is used' if is_shared else 'does not carry over'}"


def _calibrated_for(study: StudyRecord) -> object:
    """Measured peaks are stored under these, and every study that has the same ones reads them."""
    return find_device(study.definition.device).name, study.backend, study.toolchain.versions


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
