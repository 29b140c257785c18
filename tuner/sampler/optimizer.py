"""Predicts from the trials so far what other configs would gain, and picks the one that promises most for its cost."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import ndtr, stdtr
from threadpoolctl import ThreadpoolController

from search_spaces.knobs import Config
from tuner.sampler.candidates import Candidate, Candidates, Dimensions, key_of
from tuner.sampler.gaussian_process import Floats, GaussianProcess, likeness
from tuner.sampler.hooks import Hooks, Observation

Evidence = Sequence[tuple[Candidate, Observation]]
_POWER = 0.5  # the objective is modelled as its square root
_UNCERTAINTY_FACTOR = 2  # a model fitted to points of its own choosing is too sure
_ENOUGH_TO_EXPLORE = 12  # trials left; with fewer, that factor shrinks in proportion
_PER_AWKWARD_SIZE = 0.6  # scales the gain for each size that is not a power of two, to settle close calls
_OVERLAP = 0.5  # the share of its gain that a config loses if an identical one is running
# How much a score and a margin are assumed to vary, until the trials show it.
_SCORE_SPREAD, _MARGIN_SPREAD = 0.3, 0.2

_STARTS, _STARTING_POOL = 6, 8  # without a prior the first trials are spread out: each is the best of a few draws
_MODELLED = 128  # trials that the models see; the time to fit them grows with the cube of this
_POOL, _DRAWS = 200, 2_000  # legal configs wanted, and the combinations drawn to find them
_LISTABLE = 20_000
_CENTRES, _CLIMBS, _NEIGHBOURS = 3, 3, 100
_SHORTLIST = 8
# Gain is divided by this power of cost. Expected gain leaves out what a build is worth to later trials, so dividing
# by the whole cost keeps a search among poor configs that are cheap.
_THRIFT = 0.25
_THREADS = ThreadpoolController()


class Surrogate:
    """A model of the objective, and one of each limit. They start from the models of an `earlier` search, if any."""

    def __init__(self, evidence: Evidence, running: Sequence[Candidate], hooks: Hooks, earlier: Evidence = ()) -> None:
        # A failed trial counts like one whose result never comes, so the search finds nothing to explore near it.
        running = [*running, *(tried for tried, seen in evidence if seen.failed)]
        self._hooks, self._running = hooks, running
        self._doubt = _UNCERTAINTY_FACTOR * min(max(hooks.trials_left(), 1) / _ENOUGH_TO_EXPLORE, 1)
        self._earlier = _Objective(earlier) if any(seen.score is not None for _, seen in earlier) else None
        has_best = any(seen.is_feasible for _, seen in evidence)
        self._objective = _Objective(evidence, running, self._earlier) if has_best else None
        self._limits: dict[str, GaussianProcess] = {}
        self._learn_limits(earlier)
        self._learn_limits(evidence)

    def _learn_limits(self, evidence: Evidence) -> None:
        for name in sorted({name for _, seen in evidence for name in seen.margins}):
            known = [(tried, seen.margins[name]) for tried, seen in evidence if name in seen.margins]
            errors = np.array([margin - self._hooks.margins(tried.config).get(name, 0) for tried, margin in known])
            features = _features([tried for tried, _ in known])
            self._limits[name] = GaussianProcess(features, errors, self._spread(name), self._limits.get(name))

    def gain(self, candidates: Sequence[Candidate]) -> Floats:
        """The expected improvement, times the chance that the config keeps every limit."""
        features, priors = _features(candidates), np.array([candidate.prior for candidate in candidates])
        gain = (
            self._objective.improvement(features, priors, self._doubt)
            if self._objective
            else self._promise(features, priors)
        )
        gain *= _PER_AWKWARD_SIZE ** np.array([candidate.awkward_sizes for candidate in candidates])
        guesses = [self._hooks.margins(candidate.config) for candidate in candidates]
        for name in sorted(self._limits.keys() | guesses[0].keys()):
            error, deviation = self._limits[name].predict(features) if name in self._limits else (0, self._spread(name))
            gain *= _chance_below_zero(np.array([guess.get(name, 0) for guess in guesses]) + error, deviation)
        return gain

    def _promise(self, features: Floats, priors: Floats) -> Floats:
        """The gain before there is any result to improve on: the prior, lowered near the trials that are running."""
        promise: Floats = self._earlier.share(features, priors) if self._earlier else np.exp(priors)
        if self._running:
            promise *= (1 - _OVERLAP * likeness(features, _features(self._running))).prod(axis=1)
        return promise

    def _spread(self, limit: str) -> float:
        return self._hooks.margin_errors.get(limit, _MARGIN_SPREAD)


class _Objective:
    """Models how the objective departs from the prior."""

    def __init__(
        self, evidence: Evidence, running: Sequence[Candidate] = (), earlier: _Objective | None = None
    ) -> None:
        scored = [(tried, seen) for tried, seen in evidence if seen.score is not None]
        scores, priors = np.array([(seen.score, tried.prior) for tried, seen in scored]).T
        feasible = np.array([seen.is_feasible for _, seen in scored])
        feasible |= not feasible.any()  # an earlier search may have found nothing within today's limits
        self._top = float(scores[feasible].max())
        self._offset = float((scores - priors).mean())
        features = _features([tried for tried, _ in scored])
        departures = self._warp(scores) - self._expected(priors)
        self._model: GaussianProcess = GaussianProcess(
            features, departures, _SCORE_SPREAD, earlier._model if earlier else None
        )
        self._best = (self._model.mean(features) + self._expected(priors))[feasible].max()
        if running:
            self._model.expect(_features(running))

    def _warp(self, scores: Floats) -> Floats:
        """Compresses low scores, whose spread would swamp the differences among the fast configs."""
        lead = scores - self._top
        return np.where(lead < 0, np.expm1(_POWER * np.minimum(lead, 0)) / _POWER, lead)

    def _expected(self, priors: Floats) -> Floats:
        return self._warp(priors + self._offset)

    def share(self, features: Floats, priors: Floats) -> Floats:
        """The predicted objective, roughly as a share of the best."""
        return np.exp(self._expected(priors) + self._model.mean(features))

    def improvement(self, features: Floats, priors: Floats, doubt: float) -> Floats:
        departure, deviation = self._model.predict(features)
        deviation *= doubt
        lead = (self._expected(priors) + departure - self._best) / deviation
        expected: Floats = deviation * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi))
        return expected


def _features(candidates: Sequence[Candidate]) -> Floats:
    return np.array([candidate.features for candidate in candidates])


def _chance_below_zero(mean: Floats, deviation: Floats | float) -> Floats:
    """Uses Student's t for its heavy tails, because a model of so few samples must not be too sure."""
    chance: Floats = stdtr(4, -mean / deviation)
    return chance


class Optimizer:
    """Holds no history, so the same observations and seed give the same proposal after a restart."""

    def __init__(self, dimensions: Dimensions, hooks: Hooks, parts: Sequence[Dimensions] = ()) -> None:
        """`parts` of the dimensions say where to look, if the configs that are worth trying are rare."""
        self._candidates, self._hooks = Candidates(dimensions, hooks, parts or [dimensions]), hooks

    def propose(self, observations: Sequence[Observation], seed: int) -> Config | None:
        """A value for each dimension. None when no untried config is left, or none can be found in a huge space."""
        # On matrices this small, threads only wait for each other, and for seconds on a machine that is compiling.
        with _THREADS.limit(limits=1, user_api="blas"):
            return self._best(observations, seed)

    def _best(self, observations: Sequence[Observation], seed: int) -> Config | None:
        candidates, generator = self._candidates, np.random.default_rng([seed, len(observations)])
        evidence = [(candidates.describe(o.config), o) for o in _best_and_latest(observations)]
        running = [candidates.describe(o.config) for o in observations if o.running][-_MODELLED:]
        earlier = [(candidates.describe(o.config), o) for o in self._hooks.earlier]
        shortlist = _Shortlist(Surrogate(evidence, running, self._hooks, earlier), self._hooks, observations)
        shortlist.consider(tried for tried, _ in earlier[:_SHORTLIST])  # the random draws would miss its best
        drawn = candidates.at_random(_DRAWS, generator)
        if not self._hooks.prior and not earlier and len(evidence) < _STARTS:
            shortlist.consider(itertools.islice(drawn, _STARTING_POOL))
        else:
            shortlist.consider(itertools.islice(drawn, _POOL))
            for climb in range(_CLIMBS):  # from the best trials, and then from the best candidates
                centres = shortlist.best(_CENTRES) if climb else [tried for tried, _ in evidence[:_CENTRES]]
                shortlist.consider(itertools.islice(candidates.around(centres, generator), _NEIGHBOURS))
        if not shortlist.best(1):  # what is left is rare, and likeliest next to what was tried
            shortlist.consider_first(candidates.around((tried for tried, _ in evidence), generator))
        if not shortlist.best(1):
            draws = candidates.size if candidates.size <= _LISTABLE else _DRAWS
            shortlist.consider_first(candidates.at_random(draws, generator))
        return next(map(candidates.parameters, shortlist.best(1)), None)


class _Shortlist:
    """Ranks candidates in bulk, and calls the slow hooks only for the leading ones."""

    def __init__(self, surrogate: Surrogate, hooks: Hooks, tried: Sequence[Observation]) -> None:
        self._surrogate, self._hooks = surrogate, hooks
        self._seen = {key_of(observation.config) for observation in tried}
        self._entries: list[tuple[float, Candidate]] = []

    def consider(self, candidates: Iterable[Candidate]) -> None:
        new = list({candidate.key: candidate for candidate in candidates if candidate.key not in self._seen}.values())
        if not new:
            return
        self._seen.update(candidate.key for candidate in new)
        gains = self._surrogate.gain(new)
        ranked = (place for place in np.argsort(-gains, kind="stable") if self._hooks.worth_trying(new[place].config))
        for place in itertools.islice(ranked, _SHORTLIST):
            self._entries.append((gains[place] / self._hooks.cost(new[place].config) ** _THRIFT, new[place]))

    def consider_first(self, candidates: Iterable[Candidate]) -> None:
        usable = (c for c in candidates if c.key not in self._seen and self._hooks.worth_trying(c.config))
        self.consider(itertools.islice(usable, 1))

    def best(self, count: int) -> list[Candidate]:
        return [candidate for _, candidate in sorted(self._entries, key=lambda entry: -entry[0])[:count]]


def _best_and_latest(observations: Sequence[Observation]) -> list[Observation]:
    """The observations that the models are fitted to: the best first, then the latest."""
    latest = [observation for observation in reversed(observations) if observation.is_informative]
    best = sorted((o for o in latest if o.is_feasible), key=lambda o: -(o.score or 0))[: _MODELLED // 2]
    chosen = set(map(id, best))
    return [*best, *(observation for observation in latest if id(observation) not in chosen)][:_MODELLED]
