"""Turns text into tokens, and tokens back into text, piece by piece."""

import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_CONTEXT_TOKENS = 4
_MOST_HELD_TOKENS = 64  # so many in a row without a whole character are not text, and are not worth waiting for
_COUNTED_CHARACTERS = 4096  # at a time
_TOKENS_ADDED_BY_A_CUT = 16  # at most, when a cut splits a word or a special token
# Byte-level tokenizers spell a printable byte as itself, and the other bytes as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SPELLED_BYTES = {0x100 + n: byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def load_tokenizer(folder: Path) -> Tokenizer:
    if not (file := folder / "tokenizer.json").exists():
        sys.exit("the model came without a tokenizer.json; put one in this folder")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its pool of threads would compete with the engine's
    tokenizer: Tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_truncation()  # some tokenizer files keep the settings that were used in training
    tokenizer.no_padding()
    return tokenizer


def encode(tokenizer: Tokenizer, text: str, *, special: bool) -> list[int]:
    """Uses the batch call, because only that one lets the engine's thread run meanwhile."""
    tokens: list[int] = tokenizer.encode_batch_fast([text], add_special_tokens=special)[0].ids
    return tokens


def has_more_tokens_than(tokenizer: Tokenizer, text: str, limit: int) -> bool:
    """True only if the text is certainly too long. It is counted in pieces, since tokenizing it whole takes memory."""
    if len(text) <= max(limit, _COUNTED_CHARACTERS):
        return False
    count = 0
    for start in range(0, len(text), _COUNTED_CHARACTERS):
        piece = text[start : start + _COUNTED_CHARACTERS]
        count += len(encode(tokenizer, piece, special=False)) - _TOKENS_ADDED_BY_A_CUT
        if count > limit:
            return True
    return False


def token_bytes(tokenizer: Tokenizer, token: int) -> bytes:
    """Returns the bytes that a token adds to a text. They may be only a part of a character."""
    once, twice = (tokenizer.decode([token] * times, skip_special_tokens=False) for times in (1, 2))
    spelling = tokenizer.id_to_token(token) or ""
    if _INCOMPLETE not in once or _INCOMPLETE in spelling:
        return str(twice[len(once) :]).encode()  # some tokenizers drop the space that starts a text
    if byte := re.fullmatch(r"<0x(\w\w)>", spelling):
        return bytes.fromhex(byte[1])
    return spelling.translate(_SPELLED_BYTES).encode("latin-1", "replace")


class Detokenizer:
    """Decodes new tokens after the ones before, because some tokenizers drop a text's first space.

    The library's `DecodeStream` cannot be flushed when a completion ends in the middle of a character.
    """

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int] = (), *, special: bool = False) -> None:
        self._decode = functools.partial(tokenizer.decode, skip_special_tokens=not special)
        self._held: list[int] = []
        self._before = list(before[-_CONTEXT_TOKENS:])
        if self._decode(self._before).endswith(_INCOMPLETE):
            self._before = []

    def add(self, token: int) -> str:
        """Returns the new text, and holds back a character until all its bytes have come."""
        self._held.append(token)
        text = self.rest()
        if (not text or text.endswith(_INCOMPLETE)) and len(self._held) < _MOST_HELD_TOKENS:
            return ""
        self._before, self._held = self._held, []
        return text

    def rest(self) -> str:
        text: str = self._decode(self._before + self._held)
        return text[len(self._decode(self._before)) :]


class StopStrings:
    """Passes text on up to the first stop string, and holds back what may turn out to begin one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._held, self.found = stops, "", False

    def add(self, text: str, *, last: bool = False) -> str:
        text = self._held + text
        if starts := [text.index(stop) for stop in self._stops if stop in text]:
            self.found = True
            return text[: min(starts)]
        open_ends = (n for n in range(len(text)) if any(stop.startswith(text[n:]) for stop in self._stops))
        safe = len(text) if last else next(open_ends, len(text))
        self._held = text[safe:]
        return text[:safe]


class Transcriber:
    """Turns the tokens of one completion into its text, which ends before the first stop string."""

    def __init__(
        self, tokenizer: Tokenizer, before: Sequence[int] = (), stops: Sequence[str] = (), *, special: bool = False
    ) -> None:
        """With `special`, the text keeps the special tokens."""
        self._detokenizer = Detokenizer(tokenizer, before, special=special)
        self._stops = StopStrings(stops)

    @property
    def has_stopped(self) -> bool:
        return self._stops.found

    def add(self, token: int | None, *, last: bool) -> str:
        """None stands for a stop token, which has no text."""
        text = "" if token is None else self._detokenizer.add(token)
        return self._stops.add(text + (self._detokenizer.rest() if last else ""), last=last)
