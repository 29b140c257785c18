"""The trials that could not win, by cause, with the lines of their logs that show it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compile_backends.base.outcome import Outcome
from search_spaces.privacy.masking import OutputMask
from storage.home import Home
from tuner.output.report.table import redacted
from tuner.output.text import printable, settings
from tuner.study.judged import JudgedTrial
from tuner.study.result import StudyResult
from tuner.study.sharing import holds_private_text

_FINE = (Outcome.OK, Outcome.COMPILED, Outcome.RUNNING)
_NO_FAILURES = {
    Outcome.OVER_LIMIT: "ran, and broke a limit",
    Outcome.CUT_SHORT: "stopped as far too slow",
    Outcome.SCREENED: "refused before it ran",
}
_FIGURE = re.compile(r"\b0x[0-9a-f]+|[0-9a-f]{12,}|/tmp/\S+|\d[\d.,]*(?: ?(?:[KMG]iB|ms|s)\b)?")
_REASONS_SHOWN, _LINES_BEFORE, _LINES_AFTER = 5, 7, 4
_LINE_LENGTH, _TELLING_LENGTH, _LOG_BYTES = 300, 8, 1 << 20


@dataclass(frozen=True)
class Reason:
    """Trials whose reasons differ only in figures. Only the first is quoted."""

    trials: Sequence[JudgedTrial]
    shared: str  # settings that all of them have, and no trial that worked
    log: list[tuple[str, bool]]  # lines, and whether each is the evidence


@dataclass(frozen=True)
class Cause:
    outcome: Outcome
    meaning: str  # empty for a failure
    count: int
    reasons: list[Reason]

    @property
    def unlisted(self) -> int:
        return self.count - sum(len(reason.trials) for reason in self.reasons)


def causes(result: StudyResult, home: Home) -> list[Cause]:
    """Failures first, and the most frequent first."""
    grouped: dict[Outcome, dict[str, list[JudgedTrial]]] = {}
    for trial in result.standings:
        if trial.outcome not in _FINE:
            grouped.setdefault(trial.outcome, {}).setdefault(_FIGURE.sub("#", trial.reason or ""), []).append(trial)
    worked = {
        pair for t in result.standings if t.outcome in (Outcome.OK, Outcome.COMPILED) for pair in t.config.items()
    }
    has_private_logs = holds_private_text(result.record)

    def reason(trials: Sequence[JudgedTrial]) -> Reason:
        first = trials[0]
        suspects = {name: value for name, value in first.config.items() if worked and (name, value) not in worked}
        shared = {name: value for name, value in suspects.items() if all(t.config.get(name) == value for t in trials)}
        if first.outcome in _NO_FAILURES or has_private_logs:
            return Reason(trials, settings(shared), [])
        log = _excerpt(home.log(result.record.id, first.number), printable(first.reason or ""))
        return Reason(trials, settings(shared), log)

    found = []
    for outcome, groups in grouped.items():
        largest = sorted(groups.values(), key=len, reverse=True)[:_REASONS_SHOWN]
        count = sum(map(len, groups.values()))
        found.append(Cause(outcome, _NO_FAILURES.get(outcome, ""), count, [reason(trials) for trials in largest]))
    return sorted(found, key=lambda cause: (bool(cause.meaning), -cause.count))


def _excerpt(log: Path, reason: str) -> list[tuple[str, bool]]:
    """The lines around the one that the reason quotes, or else the last lines. Empty if the log is not here."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _LOG_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return []
    lines = [line for line in printable(OutputMask()(text)).splitlines() if line.strip()]
    quoted = [n for n, line in enumerate(lines) if _overlap(line.strip(), reason)]
    centre = max(quoted, key=lambda n: (len(lines[n]), n), default=len(lines) - 1)
    around = range(max(0, centre - _LINES_BEFORE), min(len(lines), centre + _LINES_AFTER + 1))
    return [(_shortened(redacted(lines[n])), n in quoted) for n in around]


def _overlap(line: str, reason: str) -> bool:
    shorter, longer = sorted([line, reason], key=len)
    return len(shorter) >= _TELLING_LENGTH and shorter in longer


def _shortened(line: str) -> str:
    return line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]}…"
