"""Users' real prompts, to tell whether other text quotes them."""

import bisect
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator

from search_spaces.traffic import Arrival

# An escape such as \n or \u00e9 parts words, and so does all that is not ASCII: a prompt reads the same either way.
_ESCAPE_OR_WORD = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2}|[nrt])|([A-Za-z0-9]+)")
_TELLING_WORDS = 4


class PromptTexts:
    def __init__(self, texts: Iterable[str | None]) -> None:
        self._texts = set(filter(None, texts))

    @staticmethod
    def of(arrivals: Iterable[Arrival]) -> "PromptTexts":
        """A server may quote a whole request, or one message, tool or schema of it."""
        arrivals = list(arrivals)
        bodies = {arrival.body for arrival in arrivals if arrival.body}
        # A short string such as a tool's name is found within its body. By itself, it would hide that word everywhere.
        parts = (part for body in bodies for part in _strings_in(json.loads(body)) if part.count(" ") >= _TELLING_WORDS)
        return PromptTexts([*(arrival.text for arrival in arrivals), *bodies, *parts])

    def __bool__(self) -> bool:
        return bool(self._texts)

    def __contains__(self, part: str) -> bool:
        return part.lower() in self._joined

    def is_quoted_in(self, text: str) -> bool:
        """Whether the text has a few words in a row, or a whole short prompt, from anywhere in a prompt."""
        words = _words(text)
        runs = (words[start : start + _TELLING_WORDS] for start in range(len(words) - _TELLING_WORDS + 1))
        return any(" ".join(run) in self._joined_words for run in runs) or self.without_quotes(text) != text

    def without_quotes(self, text: str) -> str:
        """Takes out each passage that begins as a prompt does, for as long as it follows that prompt."""
        found = [match for match in _ESCAPE_OR_WORD.finditer(text) if match[1]]
        words = tuple(match[1] for match in found)
        parts, done, position = [], 0, 0
        while position < len(words):
            if length := self._quoted_words(words, position):
                parts.append(text[done : found[position].start()])
                done = found[position + length - 1].end()
            position += length or 1
        return "…".join([*parts, text[done:]])

    def _quoted_words(self, words: tuple[str, ...], start: int) -> int:
        if not any(words[start : start + count + 1] in self._openings for count in range(_TELLING_WORDS)):
            return 0
        rest = words[start : start + self._longest]
        place = bisect.bisect(self._sorted, rest)  # the prompt that agrees for longest sorts next to it
        return max(_agreeing(rest, prompt) for prompt in self._sorted[max(place - 1, 0) : place + 1])

    @functools.cached_property
    def _joined(self) -> str:
        return "\n".join(self._texts).lower()

    @functools.cached_property
    def _sorted(self) -> list[tuple[str, ...]]:
        return sorted(map(_words, self._texts))

    @functools.cached_property
    def _joined_words(self) -> str:
        return "\n".join(map(" ".join, self._sorted))

    @functools.cached_property
    def _openings(self) -> set[tuple[str, ...]]:
        return {words[:_TELLING_WORDS] for words in self._sorted}

    @functools.cached_property
    def _longest(self) -> int:
        return max(map(len, self._sorted))


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, _ESCAPE_OR_WORD.findall(text)))


def _agreeing(words: tuple[str, ...], others: tuple[str, ...]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(words, others, strict=False)))
