"""Every request that a fleet must serve, as a few numbers each."""

import functools
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from search_spaces.privacy.private_files import make_private, make_private_folder

WINDOW_SECONDS = 300.0  # every stretch of this length must keep the attainment
NONE = -1  # in place of an index
NO_RATE = "The trace has no times, so it gives no rate. Replicas can be counted once `workload.rate` (--rate) is given."
# A block is common if this share of the requests have it, and more than a few; or more than any conversation would.
_COMMON_SHARE = 0.1
_FEW_TURNS = 4
_MOST_TURNS = 64
_COLUMNS = ("times", "input_tokens", "output_tokens", "sessions", "prefixes", "origins")

Seconds = NDArray[np.float64]
Counts = NDArray[np.int32]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class PrefixTree:
    """The blocks of tokens that prompts share. A block comes after its parent."""

    parents: Counts = field(default_factory=lambda: np.empty(0, np.int32))
    tokens: Counts = field(default_factory=lambda: np.empty(0, np.int32))

    def __len__(self) -> int:
        return len(self.parents)

    @functools.cached_property
    def as_lists(self) -> tuple[list[int], list[int]]:
        return self.parents.tolist(), self.tokens.tolist()

    @functools.cached_property
    def depths(self) -> Counts:
        """The tokens up to the end of each block, and then a 0 for NONE."""
        depths = [0] * (len(self.parents) + 1)
        for block, (parent, tokens) in enumerate(zip(*self.as_lists, strict=True)):
            depths[block] = depths[parent] + tokens
        return np.array(depths, np.int32)

    def path(self, block: int) -> list[int]:
        """The blocks from this one back to the start of the prompt."""
        parents, _ = self.as_lists
        blocks = []
        while block != NONE:
            blocks.append(block)
            block = parents[block]
        return blocks


@dataclass(frozen=True)
class Demand:
    """Each array has an entry for each request, in the order of their times."""

    times: Seconds
    input_tokens: Counts
    output_tokens: Counts
    sessions: Counts  # equal for the turns of a conversation; NONE for a request that stands alone
    prefixes: Counts  # the last block of `tree` that the prompt starts with, or NONE
    origins: Counts  # which request of the trace it is, or NONE
    tree: PrefixTree = field(default_factory=PrefixTree)
    rate: float = 0.0  # requests a second in the busiest minute; 0 if the times mean nothing
    notes: tuple[str, ...] = ()  # sentences for the user

    @staticmethod
    def of(times: Seconds, input_tokens: Counts, output_tokens: Counts, rate: float = 0.0) -> "Demand":
        """Requests that have nothing to do with each other."""
        unrelated = np.full(len(times), NONE, np.int32)
        return Demand(times, input_tokens, output_tokens, unrelated, unrelated, unrelated, rate=rate)

    @staticmethod
    def closed_loop(clients: int, turns: int, input_tokens: int, output_tokens: int) -> "Demand":
        """Each client sends its next request as soon as it has the reply to the last."""
        ones = np.ones(clients * turns, np.int32)
        demand = Demand.of(np.zeros(len(ones)), ones * input_tokens, ones * output_tokens)
        return replace(demand, sessions=np.tile(np.arange(clients, dtype=np.int32), turns))

    @staticmethod
    def load(path: Path) -> "Demand":
        with np.load(path) as saved:
            tree = PrefixTree(saved["parents"], saved["tokens"])
            columns = {name: saved[name] for name in _COLUMNS}
            return Demand(**columns, tree=tree, rate=float(saved["rate"]), notes=tuple(saved["notes"].tolist()))

    def save(self, path: Path) -> None:
        columns = {name: getattr(self, name) for name in (*_COLUMNS, "rate", "notes")}
        make_private_folder(path.parent)
        np.savez(path, **columns, parents=self.tree.parents, tokens=self.tree.tokens)
        make_private(path)

    def __len__(self) -> int:
        return len(self.times)

    def take(self, chosen: Indices) -> "Demand":
        return replace(self, **{name: getattr(self, name)[chosen] for name in _COLUMNS})

    @property
    def output_rate(self) -> float:
        """Generated tokens a second, at `rate`."""
        return self.rate * float(self.output_tokens.mean())

    @property
    def shared_tokens(self) -> Counts:
        """How many tokens at its start each prompt shares with others."""
        return self.tree.depths[self.prefixes]

    @functools.cached_property
    def next_turns(self) -> Indices:
        """The request that follows each in its conversation, or NONE."""
        turns = np.flatnonzero(self.sessions != NONE)
        turns = turns[np.argsort(self.sessions[turns], kind="stable")]
        goes_on = self.sessions[turns[1:]] == self.sessions[turns[:-1]]
        following = np.full(len(self), NONE)
        following[turns[:-1][goes_on]] = turns[1:][goes_on]
        return following

    @functools.cached_property
    def previous_turns(self) -> Indices:
        previous = np.full(len(self), NONE)
        previous[self.next_turns[self.next_turns != NONE]] = np.flatnonzero(self.next_turns != NONE)
        return previous

    @functools.cached_property
    def conversations(self) -> Indices:
        """A number that is equal for requests of one session, or else for those that share a rare prefix."""
        numbers = np.arange(len(self))
        first_rare = self._first_rare_blocks()[self.prefixes]
        numbers = np.where(first_rare != NONE, len(self) + first_rare, numbers)
        numbers = np.where(self.sessions != NONE, NONE - self.sessions.astype(np.intp), numbers)
        return np.unique(numbers, return_inverse=True)[1]

    def _first_rare_blocks(self) -> Indices:
        parents, _ = self.tree.as_lists
        first = [NONE] * (len(parents) + 1)
        for block in np.flatnonzero(~self._common_blocks()).tolist():
            first[block] = block if first[parents[block]] == NONE else first[parents[block]]
        return np.array(first)

    def _common_blocks(self) -> NDArray[np.bool_]:
        """Marks the blocks that are not one conversation's, such as a system prompt."""
        parents, _ = self.tree.as_lists
        users = [*np.bincount(self.prefixes[self.prefixes != NONE], minlength=len(parents)).tolist(), 0]
        for block in reversed(range(len(parents))):
            users[parents[block]] += users[block]
        return np.array(users[:-1]) > min(max(len(self) * _COMMON_SHARE, _FEW_TURNS), _MOST_TURNS)

    def repeated(self, copies: int, period: float) -> "Demand":
        """The copies are other conversations, so they share only the common blocks."""
        blocks = len(self.tree.parents)
        is_own = np.append(~self._common_blocks(), False)
        numbers = np.arange(copies, dtype=np.int32)[:, None]
        sessions = self.sessions + numbers * (self.sessions.max() + 1) * (self.sessions != NONE)
        parents = self.tree.parents + numbers * blocks * is_own[self.tree.parents]
        return replace(
            self,
            times=(self.times + numbers * period).ravel(),
            input_tokens=np.tile(self.input_tokens, copies),
            output_tokens=np.tile(self.output_tokens, copies),
            sessions=sessions.ravel(),
            origins=np.tile(self.origins, copies),
            prefixes=(self.prefixes + numbers * blocks * is_own[self.prefixes]).ravel(),
            tree=PrefixTree(parents.ravel(), np.tile(self.tree.tokens, copies)),
        )

    def at_random(self, rate: float, count: float, seed: int = 0) -> "Demand":
        """The same kinds of request, arriving by themselves at random: so many, and for five minutes at least."""
        random = np.random.default_rng(seed)
        count = math.ceil(max(count, rate * WINDOW_SECONDS))
        copies = math.ceil(count / len(self))
        order = np.concatenate([copy * len(self) + random.permutation(len(self)) for copy in range(copies)])
        drawn = (self.repeated(copies, 0) if copies > 1 else self).take(order[:count])
        times = np.sort(random.random(count)) * count / rate
        return replace(drawn, times=times, sessions=np.full(count, NONE, np.int32), rate=rate, notes=())
