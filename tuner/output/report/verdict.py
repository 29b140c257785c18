"""The summary of a report: what was found, the winner against the baseline, what was asked, and where the time went."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from search_spaces.devices import find_device
from search_spaces.knobs import as_text
from search_spaces.metrics import LIMITED
from search_spaces.units import format_duration, format_rate
from storage.trials import Purpose
from tuner.output.report.table import text_of
from tuner.output.setting import has_workload, limits_held, short_digests, workload_text
from tuner.output.summary import summary_lines
from tuner.output.text import counted
from tuner.study.judged import JudgedTrial
from tuner.study.limits import limit_on, memory_limit_text
from tuner.study.result import StudyResult

# The lines of the terminal's summary that the page repeats. It shows the others in its own way.
_NOTES = (
    "Quality",
    *("Gain", "", "Capacity", "Sizing", "Simulated", "Measured", "Traffic", "Missed"),
    *("Next", "Dropped", "Warning", "Note", "Updated", "Resume"),
)


@dataclass(frozen=True)
class Card:
    title: str
    value: str
    unit: str = ""
    asides: Sequence[str] = ()
    used: float | None = None  # the share of the limit that it uses


def headline(result: StudyResult) -> str:
    best, is_over = result.best, result.state == "finished"
    if not any(trial.outcome != Outcome.RUNNING for trial in result.trials):
        return "No trial has ended yet"
    if result.record.compile_only and not best:
        built = sum(trial.outcome == Outcome.COMPILED for trial in result.trials)
        return f"{built:,} of {len(result.trials):,} configs compiled, and none was run"
    if (
        not best
        and is_over
        and not any(trial.outcome == Outcome.OVER_LIMIT or trial.objective for trial in result.trials)
    ):
        return "No config could be measured"
    if not best and result.confirmation:
        return "No config met the limits when measured again"
    if not best:
        return "No config met the limits" if is_over else "No config has met the limits yet"
    if is_over and (sizing := result.sizing) and sizing.rate:
        if not sizing.replicas:
            return f"No fleet serves {format_rate(sizing.rate)} requests a second within the limits"
        replicas = f"{counted(sizing.replicas, 'replica')} of trial {best.number}"
        return f"{replicas} can serve {format_rate(sizing.rate)} requests a second"
    if best.number == result.record.baseline_trial:
        return "Nothing beat the baseline" if is_over else "Nothing has beaten the baseline yet"
    who = f"Trial {best.number}" if is_over else f"So far, trial {best.number}"
    if result.gain:
        return f"{who} runs at {result.gain:.{1 if result.gain >= 10 else 2}f}× the speed of the baseline"
    if result.trials[result.record.baseline_trial].outcome in (Outcome.OK, Outcome.CUT_SHORT, Outcome.RUNNING):
        return f"{who} is the fastest within the limits"
    return f"{who} meets the limits, which the baseline does not"


def notes(result: StudyResult) -> Iterator[tuple[str, str]]:
    if result.record.failure:
        yield "Stopped", result.record.failure
    if (baseline := result.baseline) and baseline.reason:
        yield "Baseline", f"{baseline.outcome}: {baseline.reason}"
    if result.record.serving_bytes and result.best:
        yield "Memory", f"the limit shown is {memory_limit_text(result.record)}"
    for change in result.record.changes:
        yield "Changed", f"before trial {change.trials}: {'; '.join(change.what)}"
    yield from ((label, text) for label, text in summary_lines(result) if label in _NOTES)


def cards(result: StudyResult) -> list[Card]:
    if not (best := result.best):
        return []
    baseline = _baseline_beside(result, best)
    asides = [f"baseline {format_rate(baseline.throughput)}"] if baseline and baseline.throughput else []
    if best.objective and best.throughput and (replicas := round(best.objective / best.throughput)) > 1:
        asides.append(f"{format_rate(best.objective)} extrapolated to {replicas} replicas")
    title = f"Throughput, {'measured again' if result.confirmation else 'unconfirmed'}"
    found = [*_sizing_cards(result, best), Card(title, format_rate(best.throughput), result.record.unit, asides)]
    for metric in LIMITED.values():
        if (value := metric.of(best)) is not None:
            (number, _, unit), limit = metric.format(value).partition(" "), limit_on(result.record, metric)
            asides = [f"baseline {text}"] if baseline and (text := text_of(metric, baseline)) else []
            asides += [] if limit is None else [f"limit {metric.format(limit)}"]
            used = max(value / limit, 0) if limit and not metric.higher_is_better else None
            found.append(Card(metric.title, number, unit, asides, used))
    return found


def _baseline_beside(result: StudyResult, best: JudgedTrial) -> JudgedTrial | None:
    """The baseline, unless it is the winner."""
    number = result.record.baseline_trial
    return None if best.number == number else result.standings[number]


def _sizing_cards(result: StudyResult, best: JudgedTrial) -> Iterator[Card]:
    if not (sizing := result.sizing):
        return
    before = baseline.capacity if (baseline := _baseline_beside(result, best)) else None
    yield Card("Capacity", format_rate(best.capacity), "requests/s", [f"baseline {format_rate(before)}"] * bool(before))
    if sizing.rate and sizing.devices:
        asides = [f"for {format_rate(sizing.rate)} requests/s", f"on {counted(sizing.devices, 'device')}"]
        yield Card("Replicas", str(sizing.replicas), asides=asides)
    if sizing.cost_per_hour is not None:
        each = f"{sizing.cost_per_million_tokens:.3g} a million tokens"
        yield Card("Cost", f"{sizing.cost_per_hour:,.2f}", "an hour", [f"{sizing.cost_per_month:,.0f} a month", each])


def differences(result: StudyResult) -> list[tuple[str, str, str]]:
    """Each knob of the winner, with the baseline's value and its own."""
    if not result.best:
        return []
    before, after = result.record.baseline, result.best.config
    return [(name, as_text(before.get(name)), as_text(after.get(name))) for name in after | before]


def subtitle(result: StudyResult) -> list[str]:
    record, device = result.record, find_device(result.record.definition.device)
    return [
        *([record.model.short_name] if record.model else []),
        f"{record.backend} on {f'{device.count} × ' * (device.count > 1)}{device.name}",
        *([workload_text(result.record)] if has_workload(result.record) else []),
        counted(len(result.trials), "trial") + f" in {format_duration(result.spent_seconds)}" * bool(result.trials),
    ]


def facts(result: StudyResult) -> Iterator[tuple[str, str]]:
    record, definition = result.record, result.record.definition
    if model := record.model:
        yield "Model", f"{definition.model}" + (f" at {model.revision[:12]}" if model.revision else "")
    yield "Target", record.toolchain.target
    if versions := record.toolchain.versions:
        yield "Versions", short_digests(", ".join(f"{name} {version}" for name, version in versions.items()))
    if hosts := Counter(trial.host for trial in result.trials if trial.host):
        yield "Measured on", ", ".join(hosts)
    if has_workload(result.record):
        yield "Workload", f"{workload_text(result.record)}; a context of {definition.workload.context:,}"
    yield "Limits", ", ".join(f"{name} {at}" for name, at in limits_held(result).items())
    yield "Space", f"{counted(result.space.size, 'combination')} of {counted(len(result.space.varying), 'knob')}"
    if definition.rules:
        yield "Rules", "; ".join(definition.rules)
    yield (
        "Search",
        f"{definition.sampler.name}, seed {definition.seed}" + (f"; {record.ending}" if record.ending else ""),
    )


@dataclass(frozen=True)
class Phase:
    title: str
    seconds: float
    detail: str


def phases(result: StudyResult) -> list[Phase]:
    """Where trials overlap, the phases add up to more than the study took."""
    trials, checks = result.trials, result.drift_checks
    cached = sum(trial.build.cached is True for trial in trials)
    builds = [trial.compile_seconds for trial in trials if trial.compile_seconds is not None]
    scores = [trial.quality_seconds for trial in trials if trial.quality_seconds]
    runs = [trial.run_seconds for trial in trials if trial.run_seconds and trial.has_run]
    failed = [trial.run_seconds for trial in trials if trial.run_seconds and not trial.has_run]
    again = [run.work_seconds for run in result.repeats.runs]
    replays = [run.work_seconds for run in result.runs_for(Purpose.REPLAY)]
    found = [
        Phase(
            "Compiling", sum(builds), counted(len(builds) - cached, "build") + f", and {cached:,} cached" * bool(cached)
        ),
        Phase("Checking quality", sum(scores), counted(len(scores), "config")),
        Phase("Measuring", sum(runs), counted(len(runs), "run")),
        Phase("Runs that failed", sum(failed), counted(len(failed), "run")),
        Phase("Checking for drift", sum(run.work_seconds for run in checks), counted(len(checks), "run")),
        Phase("Confirming", sum(again), counted(len(again), "run")),
        Phase("Replaying the trace", sum(replays), counted(len(replays), "run")),
    ]
    rest = result.spent_seconds - sum(phase.seconds for phase in found)
    found.append(Phase("The rest", rest, "starting, downloading, proposing and waiting"))
    return [phase for phase in found if phase.seconds > 0]
