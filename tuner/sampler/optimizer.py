"""Picks the untried config that promises the most gain for its cost."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from search_spaces.knobs import Config
from tuner.sampler.candidates import Candidate, Candidates, Dimensions, key_of
from tuner.sampler.hooks import Hooks
from tuner.sampler.observation import Observation
from tuner.sampler.surrogate import Surrogate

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
        evidence = [(candidates.describe(o.config), o) for o in _most_telling(observations)]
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
    """Ranks candidates in bulk, and puts only the leading ones to the slow hooks."""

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


def _most_telling(observations: Sequence[Observation]) -> list[Observation]:
    """The observations that the models are fitted to: the best first, then the latest."""
    latest = [observation for observation in reversed(observations) if observation.is_informative]
    best = sorted((o for o in latest if o.is_feasible), key=lambda o: -(o.score or 0))[: _MODELLED // 2]
    chosen = set(map(id, best))
    return [*best, *(observation for observation in latest if id(observation) not in chosen)][:_MODELLED]
