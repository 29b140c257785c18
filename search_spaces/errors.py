"""The errors that the user sees as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Sequence

from search_spaces.privacy.masking import mask


class TunerError(Exception):
    """The work could not be done. Passwords and tokens are masked in the message."""

    def __str__(self) -> str:
        return mask(super().__str__())


class InputError(TunerError):
    """What the user gave is wrong, or cannot work on this machine."""


class FieldError(InputError, ValueError):
    """A field of a study's definition is wrong. The code that read the study file adds the line number."""

    def __init__(self, path: Sequence[object], problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = tuple(path), problem

    def __str__(self) -> str:
        return mask(f"{'.'.join(map(str, self.path))}: {self.problem}" if self.path else self.problem)


def hint(word: str, known: Iterable[str]) -> str:
    """Returns advice for an unknown name: the closest known name, or else a list of them all."""
    names = sorted(known)
    if close := difflib.get_close_matches(word[:200].lower(), names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names)}" if names else "there are none"
