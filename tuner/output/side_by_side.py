"""Several studies side by side. The terminal, the JSON and the report all show this one comparison."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from search_spaces.devices import find_device
from search_spaces.errors import InputError
from search_spaces.knobs import as_text
from search_spaces.metrics import CAPACITY, LIMITED
from search_spaces.units import format_duration, format_rate
from storage.database import Database
from storage.records import Gain
from tuner.fleet.cost import Sizing
from tuner.measure.speed_ratio import Noise, speed_ratio
from tuner.output.setting import setup_facts
from tuner.output.text import counted
from tuner.search.check.regression import stored_runs
from tuner.study.comparability import cautions, doubts_about, mismatches
from tuner.study.result import StudyResult

_MOST_STUDIES = 20
_OF_A_STUDY = ("name", "state", "unit", "best", "gain", "sizing")
Rows = dict[str, list[str | None]]  # for each label, one cell for each study; None where it has no such thing


@dataclass(frozen=True)
class Cost:
    """Of a study's winner."""

    per_million_tokens: float  # at its capacity; of another unit, if the study counts that
    rate: float | None  # requests a second that its fleet serves
    per_month: float | None  # of that fleet; infinite if none keeps the limits

    @staticmethod
    def of(result: StudyResult) -> Cost | None:
        price, best, sizing = find_device(result.record.definition.device).price_per_hour, result.best, result.sizing
        if not best or not best.throughput:
            return None
        per_million = Sizing.of_count(1, None, best.throughput, best.devices or 1, price).cost_per_million_tokens
        if per_million is None:
            return None
        if not sizing or not sizing.rate:
            return Cost(per_million, None, None)
        return Cost(per_million, sizing.rate, sizing.cost_per_month if sizing.replicas else math.inf)


@dataclass(frozen=True)
class SideBySide:
    results: Sequence[StudyResult]  # the first is the reference

    @staticmethod
    def of(database: Database, names: Sequence[str]) -> SideBySide:
        if not 2 <= len(names) <= _MOST_STUDIES:
            raise InputError(f"give from 2 to {_MOST_STUDIES} studies to compare, not {len(names)}")
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"{twice} is given twice")
        return SideBySide([StudyResult.of(database.open(name)) for name in names])

    @property
    def names(self) -> list[str]:
        return [result.record.name for result in self.results]

    @property
    def reasons(self) -> list[str]:
        """Why figures are not comparable. Empty if they all are."""
        first, *others = self.results
        differing = [reason for other in others for reason in mismatches(first.record, other.record)]
        return differing + [doubt for result in self.results for doubt in doubts_about(result)]

    @property
    def warnings(self) -> list[str]:
        first, *others = self.results
        found = [caution for other in others for caution in cautions(first.record, other.record)]
        return found + [f"{r.record.name}: {warning}" for r in self.results for warning in r.warnings(r.best)]

    @functools.cached_property
    def ratios(self) -> list[Gain | None]:
        """Each winner's objective over the first study's. None for the first, and where they are not comparable."""
        first, *others = self.results
        return [None, *(_ratio(other, first) for other in others)]

    @property
    def leader(self) -> StudyResult | None:
        """The fastest study, if all compare and it is ahead of each of the others by more than the noise."""
        if self.reasons:
            return None
        fastest = max(self.results, key=lambda result: (result.best and result.best.objective) or 0)
        leads = (_ratio(fastest, other) for other in self.results if other is not fastest)
        return fastest if all(lead and lead.low > 1 for lead in leads) else None

    @functools.cached_property
    def costs(self) -> list[Cost] | None:
        """None unless every study has a price."""
        costs = [Cost.of(result) for result in self.results]
        return [cost for cost in costs if cost] if all(costs) else None

    @property
    def cheapest(self) -> StudyResult | None:
        """The study with the cheapest fleet. Among equal fleets it has the cheapest tokens, by more than the noise."""
        if self.reasons or not (costs := self.costs):
            return None
        rivals = list(zip(self.results, costs, strict=True))
        if (least := self._least_monthly_cost) is not None:
            rivals = [(result, cost) for result, cost in rivals if math.isclose(cost.per_month or 0, least)]
        best, own = min(rivals, key=lambda rival: rival[1].per_million_tokens)
        for other, cost in rivals:
            lead = _ratio(best, other)
            if other is not best and not (
                lead and lead.low / lead.ratio * cost.per_million_tokens > own.per_million_tokens
            ):
                return None
        return best

    @property
    def _least_monthly_cost(self) -> float | None:
        """None unless all the fleets serve the same rate."""
        costs = self.costs or []
        is_alike = len({cost.rate for cost in costs}) == 1 and all(cost.per_month is not None for cost in costs)
        return min(cost.per_month or 0 for cost in costs) if is_alike else None

    @property
    def headline(self) -> str:
        if self.reasons or not (costs := self.costs):
            return self._by_speed
        if not (cheapest := self.cheapest):
            return "The cheapest studies are within noise of each other"
        name, own = cheapest.record.name, costs[self.names.index(cheapest.record.name)]
        others = [(other, cost) for other, cost in zip(self.names, costs, strict=True) if other != name]
        if self._least_monthly_cost is not None:
            rival, cost = min(others, key=lambda each: each[1].per_month or 0)
            if not math.isclose(cost.per_month or 0, own.per_month or 0):
                fleet = f"{own.per_month:,.0f} a month for {format_rate(own.rate)} requests a second"
                return f"{name} is the cheapest, at {fleet}, against {cost.per_month:,.0f} for {rival}"
            others = [each for each in others if math.isclose(each[1].per_month or 0, own.per_month or 0)]
        rival, cost = min(others, key=lambda each: each[1].per_million_tokens)
        tokens = f"{own.per_million_tokens:.3g} a million tokens at capacity"
        tie = "" if self._least_monthly_cost is None else f". Either fleet costs {own.per_month:,.0f} a month"
        return f"{name} is the cheapest, at {tokens}, against {cost.per_million_tokens:.3g} for {rival}{tie}"

    @property
    def _by_speed(self) -> str:
        if leader := self.leader:
            speeds = sorted((result.best and result.best.objective) or 0 for result in self.results)
            rival = next(name for name in self.names if name != leader.record.name) if len(speeds) == 2 else "the next"
            return f"{leader.record.name} is the fastest, at {speeds[-1] / speeds[-2]:.2f}× the speed of {rival}"
        if not self.reasons:
            return "The fastest studies are within noise of each other"
        return f"{'Some of these' if any(self.ratios) else 'These'} figures are not comparable"

    @property
    def figures(self) -> Rows:
        against = f"Against {self.names[0]}"
        return _rows([dict(_figures(r, against, ratio)) for r, ratio in zip(self.results, self.ratios, strict=True)])

    @property
    def configs(self) -> Rows:
        return _rows([{k: as_text(v) for k, v in r.best.config.items()} if r.best else {} for r in self.results])

    @functools.cached_property
    def setups(self) -> Rows:
        rows = _rows(list(map(setup_facts, self.results)))
        section = {label: label.replace(".", " ").split()[0] for label in rows}
        order = list(section.values())
        return {label: rows[label] for label in sorted(rows, key=lambda label: order.index(section[label]))}

    @property
    def differences(self) -> Rows:
        return {label: cells for label, cells in self.setups.items() if len(set(cells)) > 1}

    def as_json(self) -> dict[str, Any]:
        studies = [
            {key: value for key, value in result.as_json().items() if key in _OF_A_STUDY}
            | {key: ratio and getattr(ratio, key) for key in ("ratio", "low", "high")}
            for result, ratio in zip(self.results, self.ratios, strict=True)
        ]
        return {
            "studies": studies,
            "comparable": not self.reasons,
            "reasons": self.reasons,
            "verdict": self.headline,
            "cheapest": self.cheapest and self.cheapest.record.name,
            "fastest": self.leader and self.leader.record.name,
            "differences": {key: dict(zip(self.names, row, strict=True)) for key, row in self.differences.items()},
            "warnings": self.warnings,
        }


def _ratio(result: StudyResult, reference: StudyResult) -> Gain | None:
    if any((*mismatches(reference.record, result.record), *doubts_about(result), *doubts_about(reference))):
        return None
    noise = Noise.robust([*stored_runs(result).repeats, *stored_runs(reference).repeats])
    return speed_ratio(_winners_speeds(result), _winners_speeds(reference), noise)


def _winners_speeds(result: StudyResult) -> list[float]:
    assert result.best
    share = result.repeats.share_after_replays(result.best)
    return [share * run.objective for run in result.repeats.of_trial(result.best.number) if run.objective]


def _figures(result: StudyResult, against: str, ratio: Gain | None) -> Iterator[tuple[str, str | None]]:
    best, unit, sizing = result.best, result.record.unit, result.sizing
    yield "State", f"{result.state}, {counted(len(result.trials), 'trial')} in {format_duration(result.spent_seconds)}"
    yield "Winner", f"trial {best.number}{'' if result.is_confirmed(best) else ', unconfirmed'}" if best else "none"
    yield "Throughput", f"{format_rate(best.throughput)} {unit}" if best else None
    has_replicas = best and best.objective != best.throughput
    yield "With all replicas", f"{format_rate(best.objective)} {unit}, extrapolated" if best and has_replicas else None
    yield against, f"{ratio.ratio:.2f}× ({ratio.low:.2f} to {ratio.high:.2f})" if ratio else None
    yield "Over its baseline", f"{result.gain:.2f}×" if result.gain else None
    for metric in (CAPACITY, *LIMITED.values()):
        yield metric.title, None if not best or (value := metric.of(best)) is None else metric.format(value)
    needed = sizing and sizing.rate and f"{sizing.replicas or 'none'} for {format_rate(sizing.rate)} requests a second"
    yield "Replicas", needed or None
    has_cost = sizing and sizing.cost_per_hour is not None
    yield "Cost of a month", f"{sizing.cost_per_month:,.0f}" if sizing and has_cost else None
    yield "Cost of a million tokens", f"{sizing.cost_per_million_tokens:.3g}" if sizing and has_cost else None


def _rows(columns: Sequence[Mapping[str, str | None]]) -> Rows:
    labels: list[str] = []
    for column in columns:  # a label that only a later study has goes after the one that it follows there
        place = 0
        for label in column:
            if label not in labels:
                labels.insert(place, label)
            place = labels.index(label) + 1
    rows = {label: [column.get(label) for column in columns] for label in labels}
    return {label: cells for label, cells in rows.items() if any(cell is not None for cell in cells)}
