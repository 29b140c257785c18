"""Shares the pages of the KV cache between the server's sequences, and finds prefixes that are already computed."""

import itertools
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from compile_backends.iree.runtime.engine import Generation

# A full page is identified by what comes before it, and by its own tokens. Before the first page comes the sequence's
# scope, and before any other the number of the prefix that ends there.
_Key = tuple[bytes | int, bytes]


@dataclass(eq=False)
class PagedGeneration(Generation):
    prefixes: list[int] = field(default_factory=list)  # for each full page, the number of the prefix that it ends
    scope: bytes = b""  # only sequences with the same scope share pages


@dataclass(frozen=True)
class _Prefix:
    number: int  # never reused, so that the pages after an evicted one cannot be found again
    page: int


class PagePool:
    """A page that nobody uses keeps its contents until it is needed, so reusing prefixes takes no more memory."""

    def __init__(self, pages: Iterable[int], page_size: int, *, prefix_caching: bool) -> None:
        self._empty, self._page_size, self._prefix_caching = list(pages), page_size, prefix_caching
        self.size = len(self._empty)
        self._users = Counter[int]()
        self._prefixes: dict[_Key, _Prefix] = {}
        self._keys: dict[int, _Key] = {}  # by page
        self._idle = OrderedDict[int, None]()  # unused pages that hold a prefix, least recently used first
        self._numbers = itertools.count()

    @property
    def available(self) -> int:
        return len(self._empty) + len(self._idle)

    def admit(self, generation: PagedGeneration) -> bool:
        """Gives a sequence its longest known prefix and pages for the rest, or returns False if too few are free."""
        found = self._longest_prefix(generation)
        if self._pages_for(generation) - len(found) > self.available - sum(p.page in self._idle for p in found):
            return False
        for prefix in found:
            self._idle.pop(prefix.page, None)
            self._users[prefix.page] += 1
            generation.pages.append(prefix.page)
            generation.prefixes.append(prefix.number)
        generation.cached = len(found) * self._page_size
        return self.grow(generation)

    def grow(self, generation: Generation, tokens: int = 0) -> bool:
        """Adds pages for the sequence's tokens, or for `tokens` if more. Returns False if the pool runs out first."""
        while len(generation.pages) * self._page_size < max(tokens, len(generation.tokens)):
            if not self.available:
                return False
            page = self._empty.pop() if self._empty else self._evict()
            self._users[page] = 1
            generation.pages.append(page)
        return True

    def publish(self, generation: PagedGeneration, tokens: int) -> None:
        """Lets later sequences reuse the full pages among this sequence's first `tokens` tokens."""
        if not self._prefix_caching:
            return
        for index in range(len(generation.prefixes), tokens // self._page_size):
            key = self._key(generation, index, generation.prefixes[-1] if index else generation.scope)
            if key not in self._prefixes:
                self._prefixes[key] = _Prefix(next(self._numbers), generation.pages[index])
                self._keys[generation.pages[index]] = key
            generation.prefixes.append(self._prefixes[key].number)

    def release(self, generation: PagedGeneration) -> None:
        for page in reversed(generation.pages):  # so that the end of a prefix is evicted before its start
            self._users[page] -= 1
            if self._users[page]:
                continue
            if page in self._keys:
                self._idle[page] = None
            else:
                self._empty.append(page)
        generation.pages, generation.prefixes, generation.cached = [], [], 0

    def _longest_prefix(self, generation: PagedGeneration) -> list[_Prefix]:
        """Never includes the last token, which has to be computed for its logits."""
        found: list[_Prefix] = []
        for index in range((len(generation.tokens) - 1) // self._page_size):
            key = self._key(generation, index, found[-1].number if found else generation.scope)
            if key not in self._prefixes:
                break
            found.append(self._prefixes[key])
        return found

    def _key(self, generation: Generation, index: int, before: bytes | int) -> _Key:
        start = index * self._page_size
        return before, array("i", generation.tokens[start : start + self._page_size]).tobytes()

    def _pages_for(self, generation: Generation) -> int:
        return -(-len(generation.tokens) // self._page_size)

    def _evict(self) -> int:
        page, _ = self._idle.popitem(last=False)
        del self._prefixes[self._keys.pop(page)]
        return page
