"""Regression from few samples, which also says how sure it is."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize

Floats = NDArray[np.floating]

# Log-normal beliefs, as (median, spread of the logarithm). With tens of samples they matter as much as the data.
_TOTAL_WEIGHT, _WEIGHT_SPREAD = 3.0, 1.0
_VARIANCE = (1.0, 1.0)
_NOISE = (0.02, 1.0)
_LEVEL_VARIANCE = 1.0
_FITTING_STEPS = 12
_TRUST_SPREAD = 0.5  # an earlier model's predictions are believed to hold times a factor of 1, give or take this


class GaussianProcess:
    """Two points correlate by exp(-distance), and how much each feature adds to the distance is fitted.

    That kernel is rough, as tuning landscapes are: full of steps and cliffs.

    A model of an `earlier`, related function adds its predictions as a trend. The factor on that trend is learned with
    the rest, so a trend that misleads fades within a few samples.
    """

    def __init__(
        self, points: Floats, targets: Floats, least_spread: float, earlier: GaussianProcess | None = None
    ) -> None:
        """`least_spread` keeps a few targets that happen to agree from passing for certainty."""
        self._earlier, self._centre = earlier, earlier.mean(points).mean() if earlier else 0
        self._points, self._trends = points, self._trend(points)
        rest = targets - self._trends
        self._level = float(rest.mean())
        self._spread = float(np.sqrt(min(targets.var(), rest.var()) + least_spread**2 / len(targets)))
        self._targets, self._trend_variance = (rest - self._level) / self._spread, (_TRUST_SPREAD / self._spread) ** 2
        features = points.shape[1]
        usual = np.full(features, _TOTAL_WEIGHT / features)
        believed = np.sqrt(usual * earlier._weights) if earlier else usual  # what mattered then likely matters now
        fitted = _fit(_distances(points, points), self._targets, believed, self._linear(self._trends))
        *weights, self._variance, self._noise = fitted
        self._weights: Floats = np.array(weights, np.float32)
        self._solve()

    def mean(self, points: Floats) -> Floats:
        trends = self._trend(points)
        return self._level + trends + self._spread * (self._covariance(points, trends) @ self._coefficients)

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation, without noise."""
        covariance = self._covariance(points, trends := self._trend(points))
        explained = np.square(covariance @ self._whitener.T).sum(axis=1)
        variance = self._variance + _LEVEL_VARIANCE + self._trend_variance * trends**2
        deviation = np.sqrt(np.maximum(variance - explained, 1e-9))
        return self._level + trends + self._spread * (covariance @ self._coefficients), self._spread * deviation

    def expect(self, points: Floats) -> None:
        """Takes its own predictions at these points as measured, which leaves little to learn near them."""
        trends = self._trend(points)
        self._targets = np.concatenate([self._targets, self._covariance(points, trends) @ self._coefficients])
        self._points, self._trends = np.concatenate([self._points, points]), np.concatenate([self._trends, trends])
        self._solve()

    def _trend(self, points: Floats) -> Floats:
        return self._earlier.mean(points) - self._centre if self._earlier else np.zeros(len(points))

    def _linear(self, trends: Floats) -> Floats:
        """The covariance with the samples that comes from not knowing the level, or the factor on the trend."""
        return _LEVEL_VARIANCE + self._trend_variance * np.outer(trends, self._trends)

    def _covariance(self, points: Floats, trends: Floats) -> Floats:
        distance = np.tensordot(self._weights, _distances(points, self._points), 1)
        covariance: Floats = self._variance * np.exp(-distance).astype(float) + self._linear(trends)
        return covariance

    def _solve(self) -> None:
        self._whitener = _whitener(self._covariance(self._points, self._trends), self._noise)
        self._coefficients = self._whitener.T @ (self._whitener @ self._targets)


def likeness(first: Floats, second: Floats) -> Floats:
    """How each pair of points is believed to correlate before anything is measured."""
    correlation: Floats = np.exp(-_TOTAL_WEIGHT * _distances(first, second).mean(axis=0))
    return correlation


def _distances(first: Floats, second: Floats) -> Floats:
    """Indexed by feature, point of the first, point of the second."""
    gaps: Floats = np.ascontiguousarray(first.T)[:, :, None] - np.ascontiguousarray(second.T)[:, None, :]
    return np.minimum(np.abs(gaps, out=gaps), 1, out=gaps)


def _whitener(covariance: Floats, noise: float) -> Floats:
    """The inverse of the Cholesky factor."""
    inverse: Floats = lapack.dtrtri(np.linalg.cholesky(covariance + noise * np.eye(len(covariance))), lower=True)[0]
    return inverse


def _fit(distances: Floats, targets: Floats, believed_weights: Floats, linear: Floats) -> Floats:
    """The most probable weights of the features, followed by the variance and the noise."""
    features, count = len(distances), len(targets)
    flat = distances.reshape(features, -1).astype(float)
    medians, spreads = np.array([*((weight, _WEIGHT_SPREAD) for weight in believed_weights), _VARIANCE, _NOISE]).T

    def loss(deviations: Floats) -> tuple[float, Floats]:
        parameters = medians * np.exp(spreads * deviations)
        weights, variance, noise = parameters[:-2], parameters[-2], parameters[-1]
        signal = variance * np.exp(-weights @ flat).reshape(count, count)
        whitener = _whitener(signal + linear, noise)
        precision = whitener.T @ whitener
        coefficients = precision @ targets
        slope = (precision - np.outer(coefficients, coefficients)) / 2  # the loss's derivative by each covariance
        by_signal = (slope * signal).ravel()
        gradient = np.append(-weights * (flat @ by_signal), [by_signal.sum(), noise * slope.trace()])
        value = (targets @ coefficients + deviations @ deviations) / 2 - np.log(whitener.diagonal()).sum()
        return value, spreads * gradient + deviations

    start, options = np.zeros(len(medians)), {"maxiter": _FITTING_STEPS, "ftol": 1e-3}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-4, 4)] * len(start), options=options)
    best: Floats = medians * np.exp(spreads * found.x)
    return best
