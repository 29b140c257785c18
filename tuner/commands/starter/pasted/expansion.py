"""Fills in $NAME, ${NAME} and ${NAME:-default} from what the pasted text itself defines."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

REFERENCE = r"\$\{(?:[^{}]|\{[^{}]*\})*\}|\$\((?:[^()]|\([^()]*\))*\)|\$(?:[A-Za-z_]\w*|[\d@*])|`[^`]*`"
_VARIABLE = re.compile(r"\$\{?(?P<name>\w+|[@*])(?:\[[@*]\])?(?:(?P<operator>:?[-=?+])(?P<other>.*?))?\}?", re.DOTALL)
_HERE = ("$(pwd)", "`pwd`", "$PWD", "${PWD}")
_LONGEST = 100_000


@dataclass
class Scope:
    """Our own environment is never read for a value, since it holds keys."""

    values: dict[str, str] = field(default_factory=dict)
    unsure: set[str] = field(default_factory=set)  # the names that are set, to a value that cannot be told
    unknown: set[str] = field(default_factory=set)  # the references that were left as they are
    defaulted: set[str] = field(default_factory=set)  # the names that took their default
    folder: str = ""

    @property
    def notes(self) -> list[str]:
        return [f"Took the command's default for {', '.join(sorted(self.defaulted))}."] if self.defaulted else []

    def expand(self, text: str) -> str:
        return re.sub(REFERENCE, lambda match: self.value_of(match[0]), text)

    def value_of(self, reference: str) -> str:
        value = self._look_up(reference)
        if value is None or len(value) > _LONGEST:
            self.unknown.add(reference)
            return reference
        return value

    def forget(self, name: str) -> None:
        self.values.pop(name, None)
        self.unsure.add(name)

    def _look_up(self, reference: str) -> str | None:
        if reference.startswith("`#"):  # a way to put a comment among continued lines
            return ""
        if reference in _HERE:
            return str(Path(self.folder).absolute())
        if not (match := _VARIABLE.fullmatch(reference)):
            return None
        name, operator = match["name"], match["operator"] or ""
        value = self.values.get(name, str(Path.home()) if name == "HOME" else None)
        if value is None and (name in self.unsure or name in os.environ):
            return None
        is_set = bool(value) if operator.startswith(":") else value is not None
        other = re.sub(r"""^(["'])(.*)\1$""", r"\2", match["other"] or "")
        if operator.endswith("+"):
            return self.expand(other) if is_set else ""
        if is_set or not operator.endswith(("-", "=")):
            return value
        self.defaulted.add(name)
        default = self.expand(other)
        if operator.endswith("="):
            self.values[name] = default
        return default
