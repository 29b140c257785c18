"""Decides which config a study tries next."""

import contextlib
import functools
import random
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from optuna.samplers import BaseSampler

from compile_backends.base.outcome import Outcome
from search_spaces.errors import TunerError
from search_spaces.knobs import Config, config_key
from tuner.sampler import FrugalSampler, SpaceExhaustedError
from tuner.search.proposal import optuna_study
from tuner.search.proposal.facts import parts_built_by
from tuner.search.proposal.guide import Guide
from tuner.search.proposal.optuna_study import OptunaStudy, distributions
from tuner.study.disturbance import as_evidence
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem
from tuner.study.screen import Screen


class Proposer:
    def __init__(
        self, problem: Problem, screen: Screen, cache: Container[str] = (), *, among: Sequence[Config] = ()
    ) -> None:
        """`cache` holds the entries that are already built. With `among`, only those configs' builds are used."""
        self._problem, self._space, self._screen = problem, problem.space, screen
        self._guide, self._section = Guide(problem, screen, cache), problem.definition.sampler
        self._allowed = parts_built_by(problem, among) if among else None
        self._parts = [self._space] if self._allowed is None else list(self._allowed.values())
        self._study = OptunaStudy(self._space, self._first_sampler())
        self._tried: set[str] = set()
        self._compiled: set[frozenset[str]] = set()  # under --compile-only, a build is tried once
        self._has_passed_over = False  # a config that fits, but cannot win, in the latest search for a proposal

    def learn(self, trials: Sequence[JudgedTrial]) -> None:
        """Takes all the trials so far, and tells Optuna the results that are new."""
        self._guide.learn(trials := as_evidence(trials))
        if self._section.is_frugal:
            if self._guide.prior.learn(trials):
                self._study.use(self._first_sampler())  # a sampler remembers its prior's answers
            self._study.tell([self._guide.lesson(trial) for trial in trials])
        else:
            self._study.tell([optuna_study.lesson(trial, self._space) for trial in trials])
        self._tried = {config_key(trial.config) for trial in trials}
        if self._problem.record.compile_only:
            self._compiled = {self._guide.facts.entries(t.config) for t in trials if t.outcome != Outcome.SCREENED}

    def propose(self, trials: Sequence[JudgedTrial]) -> Config | None:
        """An untried config that keeps the rules. None when nothing that could pass the screen is left."""
        self.learn(trials)
        self._has_passed_over = False
        return next(filter(self._is_new, self._proposals(trials)), None) if self._parts else None

    @property
    def why_none_is_left(self) -> str:
        return f"no untried config is left that could {'win' if self._has_passed_over else 'fit'}"

    def _first_sampler(self) -> BaseSampler:
        seed = self._problem.definition.seed
        if not self._section.is_frugal:
            return optuna_study.make_sampler(self._section, seed)
        hooks = replace(self._guide.hooks, worth_trying=self._is_useful)
        return FrugalSampler(distributions(self._space), hooks, seed, regions=[p.dimensions for p in self._parts])

    def _proposals(self, trials: Sequence[JudgedTrial]) -> Iterator[Config]:
        yield from map(self._study.ask, filter(self._is_useful, self._guide.warm_start.first(trials)))
        yield from self._frugal_proposals() if self._section.is_frugal else self._stock_proposals(trials)
        # If even the smallest config is refused, its record says by how much the study misses.
        if self._screen.refusal(self._smallest) or self._is_useful(self._smallest):
            yield self._study.ask(self._smallest)

    def _frugal_proposals(self) -> Iterator[Config]:
        yield from map(self._study.ask, filter(self._is_useful, self._guide.out_of_memory.follow_ups()))
        with contextlib.suppress(SpaceExhaustedError):
            yield self._study.ask()

    def _stock_proposals(self, trials: Sequence[JudgedTrial]) -> Iterator[Config]:
        """What a sampler asks for need not fit: it learns from being screened."""
        # A sampler's random state cannot be stored, so each proposal gets a seed of its own.
        generator = random.Random(f"{self._section.options.get('seed', self._problem.definition.seed)} {len(trials)}")
        if asks := optuna_study.asks_allowed(self._section, trials):
            self._study.use(optuna_study.make_sampler(self._section, generator.getrandbits(31)))
        try:
            yield from filter(self._is_not_dropped, (self._study.ask() for _ in range(asks)))
        except Exception as error:  # it is somebody else's code
            raise TunerError(f"the sampler {self._section.name} failed: {error!r}") from error
        listed = map(self._space.complete, optuna_study.listed(self._section, self._parts, len(trials), generator))
        yield from map(self._study.ask, filter(self._is_not_dropped, filter(self._fits, listed)))

    @functools.cached_property
    def _smallest(self) -> Config:
        return self._screen.smallest_config()

    def _is_new(self, config: Config) -> bool:
        if config_key(config) in self._tried or self._space.broken_rule(config):
            return False
        if not self._is_allowed(config) or self._guide.warm_start.rules_out(config):
            return False
        if not self._compiled or self._screen.refusal(config):
            return True
        return self._guide.facts.entries(config) not in self._compiled

    def _is_allowed(self, config: Config) -> bool:
        if self._allowed is None:
            return True
        return not self._problem.backend.why_illegal(config) and self._guide.facts.entries(config) in self._allowed

    def _fits(self, config: Config) -> bool:
        return self._is_new(config) and not self._screen.refusal(config)

    def _is_not_dropped(self, config: Config) -> bool:
        return not self._guide.has_dropped_value(config)

    def _is_useful(self, config: Config) -> bool:
        if not self._is_new(config) or not self._guide.is_worth_trying(config):
            return False
        may_win = self._guide.prior.may_win(config)
        self._has_passed_over |= not may_win
        return may_win
