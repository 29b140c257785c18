"""Describes a serving engine or platform, so that advice can use its own options."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from compile_backends.base.outcome import Outcome
from compile_backends.base.signature import Signature


@dataclass(frozen=True)
class Remedy:
    """An engine's advice for a failure that any program can have, such as running out of CUDA memory."""

    kind: Outcome
    advice: str
    when: str = ""  # a pattern that some line of the log must match, such as a function in the traceback


@dataclass(frozen=True)
class KnownEngine:
    mark: str  # a pattern for the lines that show that a log comes from this engine
    signatures: Sequence[Signature]  # the engine's own messages, which count with or without the mark
    remedies: Sequence[Remedy] = ()  # the first one that applies is given
    option_names: Mapping[str, str] = field(default_factory=dict)  # the engine's names for tuner's knobs

    @property
    def clues(self) -> list[str]:
        """The patterns that must be looked for in a log before advice can be chosen."""
        return [self.mark, *(remedy.when for remedy in self.remedies if remedy.when)]


def remedy_for(kind: Outcome, engines: Iterable[KnownEngine], seen: Collection[str]) -> str | None:
    """`seen` has the clues that the log matched."""
    remedies = (remedy for engine in engines if engine.mark in seen for remedy in engine.remedies)
    return next((r.advice for r in remedies if r.kind == kind and (not r.when or r.when in seen)), None)


def in_own_options(advice: str, engines: Iterable[KnownEngine], seen: Collection[str]) -> str:
    """Replaces tuner's knob names with those of the engine that wrote the log."""
    names = next((engine.option_names for engine in engines if engine.option_names and engine.mark in seen), {})
    return re.sub(r"[\w-]+", lambda word: names.get(word[0], word[0]), advice)
