"""A study's result, for people."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from rich import box
from rich.table import Column, Table

from compile_backends.base.outcome import Outcome
from search_spaces.metrics import LATENCIES, LIMITED, QUALITY
from search_spaces.units import format_duration, format_rate, format_size
from storage.records import Confirmation, Gain
from tuner.output import code_analysis
from tuner.output.sizing import describe_sizing
from tuner.output.text import changes, counted, outcome_text, peak, printable, settings, speed
from tuner.study.judged import JudgedTrial
from tuner.study.limits import memory_limit_text
from tuner.study.result import Overview, StudyResult

_FAR_ABOVE_PEAK = 1.25  # a predicted peak this many times the measured one is explained


def _table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _figures(*headings: str) -> list[Column]:
    return [Column(heading, justify="right", no_wrap=True) for heading in headings]


def studies_table(studies: Sequence[Overview]) -> Table:
    name, owner, model = (Column(heading, overflow="fold") for heading in ("study", "owner", "model"))
    table = _table(name, owner, Column("state", no_wrap=True), *_figures("trials", "best"), "device", model)
    for study in studies:
        record, definition = study.record, study.record.definition
        limit = definition.budget.trial_limit
        progress = f"{study.trials_spent}/{limit}" if limit else str(study.trials_spent)
        best = speed(study.best, record.unit) if study.best else ""
        best += " (unconfirmed)" if study.best and not study.is_confirmed else ""
        best += " (disturbed)" if study.best and study.best.disturbed else ""
        cells = (record.name, record.owner, study.state, progress, best, definition.device.name, definition.model or "")
        table.add_row(*map(printable, cells))
    return table


def trials_table(result: StudyResult) -> Table:
    """Each trial's first reading. The summary has the winner's confirmed figures."""
    served = ["requests/s"] if result.record.traffic else []
    figures = _figures(*([] if result.record.compile_only else [*served, result.record.unit, "peak"]), "predicted")
    is_analyzed = result.record.compile_only and any(trial.build.code_analysis for trial in result.trials)
    figures += _figures(*code_analysis.HEADINGS) if is_analyzed else []
    table = _table(*_figures("trial"), Column("outcome", no_wrap=True), *figures, Column("config", overflow="fold"))
    table.caption = f"Matrix units, registers and spills are {code_analysis.SOURCE}." if is_analyzed else None
    best = result.best
    for trial, standing in zip(result.trials, result.standings, strict=True):
        capacity = [format_rate(trial.capacity)] if served else []
        measured = [] if result.record.compile_only else [*capacity, format_rate(trial.objective), peak(trial)]
        predicted = format_size(trial.predicted_bytes) if trial.predicted_bytes else ""
        notes = "\n".join(filter(None, [changes(trial, result.record.baseline), printable(standing.reason or "")]))
        notes += "\ndisturbed" * trial.disturbed
        style = "bold" if best and trial.number == best.number else None
        code = map(printable, code_analysis.cells(trial.build.code_analysis) if is_analyzed else ())
        outcome = result.outcome_in_words(trial)
        table.add_row(str(trial.number), outcome, *measured, predicted, *code, notes, style=style)
    return table


def summary(result: StudyResult) -> str:
    return "\n".join(f"{label:<10}{text}" for label, text in summary_lines(result))


def summary_lines(result: StudyResult) -> Iterator[tuple[str, str]]:
    record, name = result.record, shlex.quote(result.record.name)
    outcomes = Counter(map(result.outcome_in_words, result.trials))
    counts = ", ".join(f"{n} {outcome}" for outcome, n in outcomes.most_common())
    why = f" ({printable(why)})" if (why := record.failure or record.ending) else ""
    yield "Study", f"{record.name}: {result.state} after {format_duration(result.spent_seconds)}{why}"
    for number, note in enumerate(record.origin.notes if record.origin else ()):
        yield "" if number else "From", printable(note)
    yield "Trials", counts or "none yet"
    for note in record.traffic.notes if record.traffic else ():
        yield "Traffic", printable(note)
    fatal = _fatal_trial(result)  # its reason is in the first line already
    if result.trials and not (fatal and fatal.number == record.baseline_trial):
        baseline = result.standings[record.baseline_trial]
        has_ended = baseline.outcome != Outcome.RUNNING
        yield "Baseline", outcome_text(baseline, record.unit) if has_ended else result.outcome_in_words(baseline)
    yield from _code_lines(result)
    if dropped := [settings({knob: value}) for knob, values in result.dropped_values.items() for value in values]:
        yield "Dropped", f"{', '.join(dropped)}: failed in every trial"
    if result.best:
        yield from _winner_lines(result, result.best)
        if not result.confirmation and record.definition.confirmation.rounds and record.ending:
            yield "Next", f"there was no time to confirm it; go on with `{_with_more_budget(result)}`"
        yield "Export", f"tuner export {name} --out {name}"
    elif result.succeeded:
        yield "Best", "none: the configs were compiled, and nothing was run"
    elif fatal:
        yield "Next", printable(fatal.advice or "fix the failure")
    elif result.state != "running" and any(trial.outcome != Outcome.RUNNING for trial in result.trials):
        yield from _nothing_fits_lines(result)
    for warning in result.warnings(result.best):
        yield "Warning", printable(warning)
    for note in result.confirmation.notes if result.confirmation else ():
        yield "Note", printable(note)
    for change in record.changes:
        yield "Note", printable(f"from trial {change.trials} on, the figures may not compare: {'; '.join(change.what)}")
    for update in record.updates:
        yield "Updated", printable(f"after {counted(update.trials, 'trial')}: {'; '.join(update.what)}")
    if result.state in ("interrupted", "failed"):
        yield "Resume", f"tuner resume {name}"


def _fatal_trial(result: StudyResult) -> JudgedTrial | None:
    """The trial whose broken environment stopped the study."""
    broken = (trial for trial in result.trials if trial.outcome == Outcome.ENVIRONMENT)
    return next((trial for trial in broken if trial.reason and trial.reason in (result.record.failure or "")), None)


def _code_lines(result: StudyResult) -> Iterator[tuple[str, str]]:
    """The code generated for the winner, or else for the baseline."""
    if (trial := result.best or result.baseline) and trial.build.code_analysis:
        described = printable(code_analysis.sentence(trial.build.code_analysis))
        yield "Code", f"trial {trial.number}, {code_analysis.SOURCE}: {described}"


def _winner_lines(result: StudyResult, best: JudgedTrial) -> Iterator[tuple[str, str]]:
    confirmation, throughput = result.confirmation, best.throughput or 0
    requests = f"{format_rate(best.capacity)} requests/s, " if best.capacity else ""
    figures = f"trial {best.number}, {requests}{format_rate(throughput)} {result.record.unit}"
    figures += " when measured again" if confirmation else ", unconfirmed"
    if best.objective and (replicas := round(best.objective / throughput)) > 1:
        figures += f" ({speed(best, result.record.unit)} extrapolated to {replicas} replicas)"
    yield "Best", figures
    if best.capacity:
        yield from _sizing_lines(result, best)
    if confirmation:
        yield from _gain_lines(confirmation, best)
    elif result.gain and best.number != result.record.baseline_trial:
        yield "Gain", f"{result.gain:.2f}× the baseline, from one run of each"
    yield "Config", settings(best.config)
    if best.peak_bytes:
        predicted = f" (predicted {format_size(best.predicted_bytes)})" if best.predicted_bytes else ""
        yield "Memory", f"{peak(best)}{predicted} of {memory_limit_text(result.record)}"
        if best.capacity and (best.predicted_bytes or 0) > _FAR_ABOVE_PEAK * best.peak_bytes:
            yield "", "allow for the prediction: a trial may be too short to fill the server's caches"
    if best.time_to_first_token:
        later = f", then {format_duration(best.time_per_output_token)} each" if best.time_per_output_token else ""
        share = f", for {100 * result.record.definition.limits.attainment:.4g}% of requests" if best.capacity else ""
        yield "Latency", f"{format_duration(best.time_to_first_token)} to the first token{later}{share}"
    if quality := result.quality(best):
        yield "Quality", printable(quality)


def _sizing_lines(result: StudyResult, best: JudgedTrial) -> Iterator[tuple[str, str]]:
    limits, device = result.record.definition.limits, result.record.definition.device
    kept = " at saturation"
    if limits.time_to_first_token or limits.time_per_output_token:
        interval = f"95% interval {best.attainment_low or 0:.0%} to {best.attainment_high or 1:.0%}"
        kept = f"; {best.attainment:.0%} of them kept the limits ({interval})"
    yield "Capacity", f"{format_rate(best.capacity)} requests a second for each replica{kept}"
    if sizing := result.sizing:
        is_beyond = device.count and (sizing.devices or 0) > device.count
        beyond = f", and the study has {device.count}" if is_beyond else ""
        yield from describe_sizing(sizing, f" on {sizing.devices} × {device.name}{beyond}")


def _gain_lines(confirmation: Confirmation, best: JudgedTrial) -> Iterator[tuple[str, str]]:
    def times(gain: Gain, what: str) -> str:
        rounds = counted(gain.rounds, "round")
        return f"{gain.ratio:.2f}× {what} (95% interval {gain.low:.2f} to {gain.high:.2f}, {rounds})"

    gain, at_batch = confirmation.gain, confirmation.gain_at_batch
    if gain and confirmation.challenger:
        ran = f"trial {confirmation.challenger} ran at {times(gain, 'the baseline')}"
        yield "Gain", f"none: {ran}, which is {'slower' if gain.high < 1 else 'within noise'}, so the baseline stays"
    elif gain:
        yield "Gain", times(gain, "the baseline") + ", not proved" * (gain.low <= 1)
    if at_batch and at_batch != gain:
        yield "" if gain else "Gain", times(at_batch, f"the baseline's settings at batch {best.config['batch_size']}")


def _nothing_fits_lines(result: StudyResult) -> Iterator[tuple[str, str]]:
    """For each limit that was broken, the config that came closest; and then what to do."""
    trials, name = result.standings, shlex.quote(result.record.name)
    if result.confirmation:
        yield "Best", "none: no candidate met the limits when measured again"
    else:
        yield "Best", "none: nothing " + ("was measured" if all(t.set_aside for t in trials) else "met the limits")
    checked = [trial for trial in trials if not trial.unchecked]
    misses = {limit: over for limit in LIMITED if (over := [t for t in checked if t.constraints.get(limit, 0) > 0])}
    if misses.keys() & {metric.limit for metric in LATENCIES}:
        misses.pop("attainment", None)  # it only says again that a latency limit was missed
    for limit, over in misses.items():
        closest = min(over, key=lambda trial: trial.constraints[limit])
        by = f"{closest.constraints[limit]:.0%} {'under' if LIMITED[limit].higher_is_better else 'over'}"
        reason = printable(closest.reason or "")
        yield "Missed", f"the limit on {limit}. The closest, trial {closest.number}, was {by}: {reason}"
    if unchecked := max((t for t in trials if t.unchecked), key=lambda trial: trial.objective or 0, default=None):
        yield "Unchecked", f"trial {unchecked.number}: {printable(unchecked.reason or '')}"
    failures = [t for t in trials if t.constraints and not t.constraints.keys() & LIMITED.keys()]
    for trial in {trial.outcome: trial for trial in reversed(failures)}.values():
        advice = f"; {trial.advice}" if trial.advice else ""
        yield "Failed", f"trial {trial.number}, {outcome_text(trial, result.record.unit)}{advice}"
    steps = [f"loosen the limit on {' or '.join(misses)}" if misses else "fix the failure, or narrow the space"]
    if unchecked:
        steps = [_way_to_check(unchecked)]
    steps[0] += f", and go on with `tuner resume {name} --update FILE`"
    more = [f"try more configs with `{_with_more_budget(result)}`"] * _may_have_untried_configs(result)
    if more and all(trial.set_aside for trial in trials):
        steps = more
    else:  # an untried config may keep the limits, so that comes before loosening them
        steps = [*more, *steps] if misses and not unchecked else [*steps, *more]
    if ran := [trial for trial in trials if trial.has_run]:
        nearest = min(ran, key=lambda trial: max(trial.constraints.values(), default=0))
        steps.append(f"take the nearest miss with `tuner export {name} --trial {nearest.number} --out {name}`")
    yield "Next", "; or ".join(steps)


def _may_have_untried_configs(result: StudyResult) -> bool:
    budget = result.record.definition.budget
    return bool(budget.time) or result.trials_spent >= (budget.trial_limit or 0) or not result.record.ending


def _with_more_budget(result: StudyResult) -> str:
    """The command that doubles each part of the budget."""
    budget, words = result.record.definition.budget, ["tuner", "resume", result.record.name]
    if budget.trial_limit and (not budget.time or result.trials_spent >= budget.trial_limit):
        words += ["--trials", str(max(2 * len(result.trials), budget.trial_limit))]
    if budget.time:
        words += ["--time", f"{math.ceil(2 * max(budget.time, result.spent_seconds) / 60)}m"]
    return shlex.join(words)


def _way_to_check(trial: JudgedTrial) -> str:
    lift = f"lift the limit with `{trial.unchecked[0]}: null`"
    if trial.perplexity and trial.unchecked == [QUALITY.name]:
        return f"let an unquantized config run, give quality.reference_perplexity, or {lift}"
    return f"make the run give that figure, or {lift}"
