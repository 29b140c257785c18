"""Compares a predicted peak of memory with a limit, after correcting it by what earlier runs really used.

The error of a profile is taken as a Gaussian process: each part is off by some share of its range, and two
configs are off alike as far as they share the toolchain, the model and their knobs. Observations are kept, and never
fitted constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from search_spaces.knobs import Config, as_text
from search_spaces.memory.profile import MemoryProfile, Span

_BY_TOOLCHAIN, _BY_MODEL, _BY_KNOBS = 0.5, 0.3, 0.2  # shares of an error's variance, by its cause
_KEPT_PER_KNOB = 0.7  # how much of the knobs' share remains for each knob that differs
_REPEATABILITY = 0.01  # how much a peak varies from run to run
_REMEMBERED = 64
Floats = NDArray[np.float64]


class Fit(StrEnum):
    FITS = "fits"
    TIGHT = "tight"
    TOO_BIG = "too_big"


@dataclass(frozen=True)
class Estimate:
    profile: MemoryProfile
    peak: Span
    limit_bytes: int

    @property
    def fit(self) -> Fit:
        if self.peak.low > self.limit_bytes:
            return Fit.TOO_BIG
        return Fit.FITS if self.peak.high <= self.limit_bytes else Fit.TIGHT


def estimate(
    profile: MemoryProfile, limit_bytes: int, calibration: Calibration | None = None, config: Config | None = None
) -> Estimate:
    peak = calibration.peak(profile, config or {}, limit_bytes) if calibration else profile.total
    return Estimate(profile, peak, limit_bytes)


@dataclass(frozen=True)
class ObservedPeak:
    model: str  # any text that is equal for equal architectures
    config: Config
    predicted: Sequence[Span]  # part by part, before any correction
    peak_bytes: int
    is_lower_bound: bool  # the run did not reach its end


class Calibration:
    """Corrects one model's profiles, from observations of any model on the same device, backend and toolchain."""

    def __init__(self, model: str = "", observations: Sequence[ObservedPeak] = ()) -> None:
        latest = sorted(observations, key=lambda seen: seen.model == model)[-_REMEMBERED:]
        completed = [seen for seen in latest if not seen.is_lower_bound]
        self._model, self._completed = model, _Process(completed)
        bounds = [seen for seen in latest if seen.is_lower_bound and seen.peak_bytes > self._expected(seen)]
        self._with_bounds = _Process(completed + bounds) if bounds else None

    def _expected(self, seen: ObservedPeak) -> int:
        return self._completed.predict(seen.model, seen.config, seen.predicted).likely

    def peak(self, profile: MemoryProfile, config: Config, limit_bytes: int) -> Span:
        parts = list(profile.parts.values())
        span = self._completed.predict(self._model, config, parts)
        if not self._with_bounds:
            return span
        raised = self._with_bounds.predict(self._model, config, parts)
        # A run that died may have died of something else, so it never takes a config past `tight`.
        low = max(span.low, min(raised.low, limit_bytes))
        return Span(low, max(span.likely, raised.likely), max(span.high, raised.high))


class _Process:
    def __init__(self, observations: Sequence[ObservedPeak]) -> None:
        self._seen = observations
        if not observations:
            return
        self._doubts = np.array([_doubts(seen.predicted) for seen in observations])
        self._settings = [_settings(seen.config) for seen in observations]
        peaks = np.array([seen.peak_bytes for seen in observations], float)
        errors = peaks - [sum(part.likely for part in seen.predicted) for seen in observations]
        covariance = np.array([self._covariance(seen.model, seen.config, seen.predicted) for seen in observations])
        covariance += np.diag((_REPEATABILITY * peaks) ** 2 + 1)
        self._inverse = np.linalg.inv(covariance)
        self._weights = self._inverse @ errors
        # An error beyond the range shows the ranges to be too narrow.
        self._surprise = max(1.0, float(np.max(np.abs(errors) / np.sqrt(np.diag(covariance)))))

    def _covariance(self, model: str, config: Config, parts: Sequence[Span]) -> Floats:
        settings = _settings(config)
        differing = np.array([len(settings ^ other) / 2 for other in self._settings])
        same_model = np.array([seen.model == model for seen in self._seen])
        alike = _BY_TOOLCHAIN + same_model * (_BY_MODEL + _BY_KNOBS * _KEPT_PER_KNOB**differing)
        covariance: Floats = self._doubts @ _doubts(parts) * alike
        return covariance

    def predict(self, model: str, config: Config, parts: Sequence[Span]) -> Span:
        prior = sum(parts[1:], parts[0])
        variance = float(np.sum(_doubts(parts) ** 2))
        if not self._seen or not variance:
            return prior
        covariance = self._covariance(model, config, parts)
        likely = max(0.0, prior.likely + float(covariance @ self._weights))
        left = max(0.0, 1 - float(covariance @ self._inverse @ covariance) / variance) ** 0.5 * self._surprise
        below, above = (max(left * side, _REPEATABILITY * likely) for side in _sides(prior))
        return Span(round(max(0.0, likely - below)), round(likely), round(likely + above))


def _sides(span: Span) -> tuple[int, int]:
    return span.likely - span.low, span.high - span.likely


def _doubts(parts: Sequence[Span]) -> Floats:
    return np.array([max(_sides(part)) for part in parts], float)


def _settings(config: Config) -> set[tuple[str, str]]:
    return {(name, as_text(value)) for name, value in config.items() if value is not None}
