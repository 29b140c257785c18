"""Takes keys, passwords and tokens out of text that will be shown or stored."""

import base64
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, unquote

from search_spaces.privacy.keys import is_key, keys_in_text

Variables = tuple[tuple[str, str], ...]  # names and values
MASK = "***"
# A shorter value, or a number, is masked only beside its variable's name: elsewhere it is likelier to be other text.
_SHORTEST, _UNMISTAKABLE = 6, 16
_COMMON_WORDS = {"postgres", "password"}
_ASSIGNED = r"""["']?(?:=|: ?|, )["']?"""
_OF_THE_SHELL = re.compile(r"LANG\w*|LC_\w+|\w*TERM\w*|USER|LOGNAME|HOSTNAME|SHELL|TZ|\w*PATH|LS_COLORS|BASH_FUNC_.*")
_HARMLESS = re.compile(r"(?:(?:/[\w.@~ -]*)+:?)+|[\d.,:]{,15}|(?i:true|false|yes|no|on|off)")
_WORD = re.compile(r".{,7}|[A-Za-z][a-z_]{,10}")
_PART = re.compile(r"[\w+/.~-]{12,}")


def mask(text: str) -> str:
    """Masks the values of this process's secret environment variables, and anything that looks like a key."""
    return _mask(text, _keys_among(_stripped(os.environ)))


class OutputMask:
    """Masks what a child process prints.

    Any variable that it inherits may be a key, whatever its name. So each value that could be one becomes `${NAME}`.
    `public` is the command's own text, which the study shows anyway.
    """

    def __init__(self, public: Iterable[str] = ()) -> None:
        shown = "\n".join(public)
        self._keys = _keys_among((*_stripped(os.environ), ("the command", shown)))
        self._inherited = {
            name: value
            for name, value in _stripped(os.environ)
            if not _OF_THE_SHELL.fullmatch(name) and not _HARMLESS.fullmatch(value) and value not in shown
        }
        self._names = {
            spelling: f"${{{name}}}"
            for name, value in self._inherited.items()
            for part in (value, *(part for part in _PART.findall(value) if re.search(r"\d", part)))
            if not _WORD.fullmatch(part) and not _HARMLESS.fullmatch(part) and part not in shown
            for spelling in _spellings(part)
        }

    def __call__(self, text: str) -> str:
        text = replace_values(text, self._names | _masks(self._keys))
        return _mask(_mask_beside_names(text, self._inherited.items()), self._keys)


def replace_values(text: str, replacements: Mapping[str, str]) -> str:
    """A short value is replaced only where it is a whole word."""
    present = sorted((value for value in replacements if value in text), key=len, reverse=True)
    patterns = [
        re.escape(value) if len(value) >= _UNMISTAKABLE else rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])"
        for value in present
    ]
    return re.sub("|".join(patterns), lambda match: replacements[match[0]], text) if present else text


def _mask(text: str, keys: Variables) -> str:
    text = _mask_beside_names(replace_values(text, _masks(keys)), keys)
    parts, done = [], 0
    for start, end in sorted(match.span("key") for match in keys_in_text(text)):
        if start >= done and not text.startswith(MASK, start):
            parts += [text[done:start], MASK]
            done = end
        elif start < done:
            done = max(done, end)
    return "".join(parts) + text[done:]


def _mask_beside_names(text: str, variables: Iterable[tuple[str, str]]) -> str:
    for name, value in variables:
        if name in text and value in text:
            text = re.sub(rf"(\b{re.escape(name)}{_ASSIGNED}){re.escape(value)}", rf"\1{MASK}", text)
    return text


@functools.lru_cache(maxsize=1)  # a report masks thousands of texts
def _keys_among(variables: Variables) -> Variables:
    """Each key with its variable's name. A variable may hold keys within its value, as a URL does."""
    whole = [(name, value) for name, value in variables if is_key(name, value)]
    return (*whole, *((name, match["key"]) for name, value in variables for match in keys_in_text(value)))


def _masks(keys: Iterable[tuple[str, str]]) -> dict[str, str]:
    parts = {part.strip() for _, key in keys for part in (key, *re.split(r"[\n,]", key))} - _COMMON_WORDS
    telling = [part for part in parts if len(part) >= (_UNMISTAKABLE if part.isdigit() else _SHORTEST)]
    return {spelling: MASK for part in telling for spelling in _spellings(part)}


def _spellings(value: str) -> Iterator[str]:
    data = value.encode(errors="replace")
    yield from (value, unquote(value), quote(data, safe=""), json.dumps(value)[1:-1], repr(value)[1:-1])
    yield base64.b64encode(data).decode().rstrip("=")


def _stripped(environment: Mapping[str, str]) -> Variables:
    return tuple((name, value.strip()) for name, value in environment.items() if value.strip())
