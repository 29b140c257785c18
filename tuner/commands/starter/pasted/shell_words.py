"""Splits shell text into statements and words. `shlex` would lose which parts of a word were quoted."""

import re
from collections.abc import Iterator

from search_spaces.errors import InputError
from tuner.commands.starter.pasted.expansion import REFERENCE, Scope

BREAK = "\0"  # separates the words within one value, as of an array
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_PIECE = rf"""{_QUOTED}|{REFERENCE}|\\.|[^\s;&|<>()'"\\]"""
_TOKEN = re.compile(
    rf"""[^\S\n]+|\#[^\n]*
    |(?:\d|&)?[<>]+[&|]?[ \t]*(?:{_PIECE})*+
    |(?P<end>[;&|\n()])
    |(?P<word>\w+\+?=\((?:{_QUOTED}|[^)'"])*+\)|(?:{_PIECE})++)""",
    re.VERBOSE | re.DOTALL,
)
_CONTINUATION = re.compile(r"\\[ \t]*(?:#.*)?\n|[ \t][`^][ \t]*\n")  # also PowerShell's and cmd's
_PROMPT = re.compile(r"(?m)^(?:\([\w.-]+\) )?\[?[\w.-]+@[\w.-]+[: ][^\s$#]*[$#] |^!(?=\w)")  # or a notebook's mark
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*#.*\n")
_HERE_DOCUMENT = re.compile(r"""(?ms)<<-?[ \t]*(["']?)(\w+)\1([^\n]*\n).*?^[ \t]*\2$""")


def statements(text: str) -> list[list[str]]:
    """The words of each statement as they were written, with their quotes. Redirections are left out."""
    text = _HERE_DOCUMENT.sub(r"\3", "\n".join(text.splitlines()) + "\n")
    text = _COMMENT_LINE.sub("", _PROMPT.sub("", text))
    found: list[list[str]] = []
    is_new = True
    for word in _words(_CONTINUATION.sub(" ", text)):
        # A line that starts with an option has lost the backslash before it.
        if word is not None and is_new and not (found and word.startswith("-")):
            found.append([])
        if word is not None:
            found[-1].append(word)
        is_new = word is None
    return found


def expanded(word: str, scope: Scope, *, split: bool = True) -> list[str]:
    """The word without its quotes. A variable outside quotes may make it several words, or none."""
    pieces = re.findall(_PIECE, word, re.DOTALL)
    words = "".join(_unquoted(piece, scope, split) for piece in pieces).split(BREAK)
    is_empty_on_purpose = words == [""] and word.endswith(("'", '"')) and "@" not in word
    return words if is_empty_on_purpose else [each for each in words if each]


def _words(text: str) -> Iterator[str | None]:
    """None marks the end of a statement."""
    position = 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise InputError("cannot read the command: no closing quotation")  # never quote it: it may hold a key
        if token["word"] or token["end"]:
            yield token["word"]
        position = token.end()


def _unquoted(piece: str, scope: Scope, split: bool) -> str:
    if piece.startswith("'"):
        return piece[1:-1]
    if piece.startswith('"'):
        inner = rf"""\\([$`"\\])|{REFERENCE}"""
        return re.sub(inner, lambda match: match[1] or scope.value_of(match[0]), piece[1:-1])
    if len(piece) == 1 or piece.startswith("\\"):
        return piece[-1]
    value = scope.value_of(piece)
    return re.sub(r"\s+", BREAK, value) if split and value != piece else value
