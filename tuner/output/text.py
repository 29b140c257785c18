"""Trials in words. What users wrote stays text: no markup and no control codes."""

import re

from rich.console import Console

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, as_text
from search_spaces.units import format_rate, format_size
from tuner.study.judged import JudgedTrial

_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 240


def make_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def settings(config: Config) -> str:
    return printable(" ".join(f"{name}={as_text(value)}" for name, value in config.items()))


def changes(trial: JudgedTrial, baseline: Config) -> str:
    changed = {name: value for name, value in trial.config.items() if baseline.get(name) != value}
    return settings(changed) or "the baseline"


def peak(trial: JudgedTrial) -> str:
    return f"{'≥ ' if trial.peak_is_lower_bound else ''}{format_size(trial.peak_bytes)}" if trial.peak_bytes else ""


def speed(trial: JudgedTrial, unit: str) -> str:
    """Of all the replicas that the study has room for. Under traffic, the question was in requests."""
    if trial.capacity and trial.objective and trial.throughput:
        return f"{format_rate(trial.capacity * trial.objective / trial.throughput)} requests/s"
    return f"{format_rate(trial.objective)} {unit}"


def outcome_text(trial: JudgedTrial, unit: str) -> str:
    """How a trial ended, in a few words."""
    text = printable(f"{trial.outcome}: {trial.reason}") if trial.reason else str(trial.outcome)
    if trial.outcome == Outcome.OK:
        capacity = trial.capacity and f"{format_rate(trial.capacity)} requests/s"
        text = ", ".join(filter(None, [capacity or "", f"{format_rate(trial.throughput)} {unit}", peak(trial)]))
    return f"{text}, disturbed" if trial.disturbed else text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
