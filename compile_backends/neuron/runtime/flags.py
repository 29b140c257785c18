"""Parses the options of `neuronx-cc` by name, so that the user's options can replace the library's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping

Options = dict[str, list[str]]  # each option's words, keyed by its name
_LEVEL = "-O"
_ALIASES = {"--optlevel": _LEVEL, "--logical-nc-config": "--lnc"}


def parse(words: Iterable[str]) -> Options:
    """If an option is repeated, the last one wins. Raises ValueError for malformed options."""
    groups: list[list[str]] = []
    for word in words:
        takes_options = groups and len(groups[-1]) == 1 and re.fullmatch(r"[\w-]+-options", groups[-1][0])
        if word.startswith("-") and not takes_options:
            groups.append([word])
        elif groups:
            groups[-1].append(word)
        else:
            raise ValueError(f"{word!r} is not an option")
    options = {_name(group[0]): group for group in groups}
    if _LEVEL in options:
        # neuronx-distributed appends -O1, which wins, unless it finds the level spelt as -O1, -O2 or -O3.
        if not (level := re.fullmatch(r"(?:-O|--optlevel)[= ]?([123])", " ".join(options[_LEVEL]))):
            raise ValueError(f"{' '.join(options[_LEVEL])!r} is none of -O1, -O2 and -O3")
        options[_LEVEL] = [_LEVEL + level[1]]
    return options


def _name(word: str) -> str:
    name = _LEVEL if word.startswith(_LEVEL) else word.partition("=")[0]
    return _ALIASES.get(name) or name.replace("--disable-", "--enable-")


def as_text(options: Mapping[str, list[str]]) -> str:
    """Joins the options into a command line. Only values are quoted, because the SDK searches the text for names."""
    parts = (word.partition("=") for words in options.values() for word in words)
    return " ".join(shlex.quote(name) + sign + (shlex.quote(value) if sign else "") for name, sign, value in parts)


def not_received(wanted: Options, logged: Iterable[str]) -> Options:
    """The options that any of these command lines lacks or overrides. With no command lines, all the options."""
    lines = [parse(shlex.split(line)) for line in logged]
    return {name: words for name, words in wanted.items() if not lines or any(at.get(name) != words for at in lines)}
