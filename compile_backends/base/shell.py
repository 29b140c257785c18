"""Writes shell scripts in which all text stays text, except what `expansion` has marked."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from search_spaces.privacy.keys import STAND_IN

_MARK = "\0"  # no real argument can contain a NUL


def expansion(expression: str) -> str:
    """Marks an expression such as `$HOME` for the shell to expand. The result may be put inside a word."""
    return f"{_MARK}{expression}{_MARK}"


def unmarked(word: str) -> str:
    return word.replace(_MARK, "")


def join(words: Iterable[str]) -> str:
    return " ".join(map(_quote, words))


def exports(variables: Mapping[str, str | None]) -> list[str]:
    """The lines that set these variables. None unsets one."""
    return [
        shlex.join(["unset", name]) if value is None else f"export {shlex.quote(name)}={_quote(value)}"
        for name, value in variables.items()
    ]


def execution(words: Iterable[str]) -> str:
    """The last line of a script, which runs this command with the script's own arguments added."""
    return f'exec {join(words)} "$@"'


def write_script(file: Path, lines: Iterable[str]) -> None:
    file.write_text("".join(f"{line}\n" for line in ("#!/bin/sh", *lines)), encoding="utf-8")
    file.chmod(0o755)


def _quote(word: str) -> str:
    """A key that an old study has stored reaches us as a stand-in, and is read from the variable that this names."""
    word = STAND_IN.sub(lambda key: expansion(f"${{{key[1]}:?set it to the key}}"), word)
    parts = enumerate(word.split(_MARK))  # text and expansions take turns
    return "".join(f'"{part}"' if index % 2 else shlex.quote(part) for index, part in parts if part) or "''"
