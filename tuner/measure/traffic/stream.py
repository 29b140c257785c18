"""Counts and times a reply's tokens from the chunks that arrived, and checks the server's count against them.

A chunk is not a token. Speculation puts several tokens in one, and an empty one may be a special token, part of a
character, or a keep-alive. So we accept the server's count if the chunks could contain that many tokens.
"""

import json
import re
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tuner.measure.traffic.call import Fault
from tuner.measure.traffic.logged import RequestForm

_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")
_ONE_WORD = re.compile(r" [A-Za-z]+\d*|[A-Za-z]+\d* ")
_LETTERS_IN_A_TOKEN = 8
_SHORTEST_STEP = 0.0005  # seconds. Chunks that come faster than this were buffered
_LONGEST_CHARACTER = 4  # in bytes, and so in tokens
_ABORTED = ("abort", "error")
# A server's parsers keep back the tokens that frame reasoning, and those that frame each call of a tool.
_REASONING_FRAME = 8
_CALL_FRAME = 24
_JSON_BYTES_IN_A_TOKEN = 3
_JSON_START = re.compile(r'\s*(?:[\[{"\d-]|t(?:r|$)|f(?:a|$)|n(?:u|$)|$)')


@dataclass(frozen=True)
class Tokens:
    """A whole reply. Times are seconds on the client's clock."""

    count: int
    first: float
    last: float
    with_first: int  # how many had come when the first did, itself included
    empty_before_text: int  # the tokens that came as empty chunks before any text
    suspected_fault: Fault | None  # harmless in a few replies, but a fault if most have it
    missing: int = 0  # of those asked for, if the reply may end early
    has_wrong_form: bool = False


class TokenStream:
    def __init__(self, form: RequestForm) -> None:
        self.usage: Mapping[str, Any] = {}
        self.has_failed = False  # the server said so
        self.text_chunks = 0
        self.leading_empty_chunks = 0
        self._times = array("d")  # of each chunk that may hold tokens
        self._room = array("I")  # the most tokens that each chunk's text could be; 0 for an empty chunk
        self._words = 0  # the fewest tokens that all the text could be
        self._form = form
        self._content: list[str] = []  # kept only if it must be JSON
        self._calls = 0
        self._has_reasoning = False
        self._has_begun = False
        self._finish_reason: str | None = None
        self._empty_finish: float | None = None  # when the finish reason came, if it came without text

    @property
    def chunks(self) -> int:
        return len(self._times)

    def take(self, event: Mapping[str, Any], now: float) -> None:
        self.usage = event.get("usage") or self.usage
        self.has_failed |= bool(event.get("error")) or event.get("object") == "error"
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            reason = choice.get("finish_reason")
            if text := choice.get("text") or _text_of(delta):
                self._add(now, _most_tokens(text))
                self._words += len(text.split()) or 1
                self.text_chunks += 1
                if self._form.is_chat:
                    self._note_parts(delta)
            elif reason:
                self._empty_finish = self._empty_finish or now
            elif delta.get("role") and not self._has_begun:
                pass  # a chat opens with its role, often before any work
            elif not self._finish_reason:
                self._add(now, 0)
                self.leading_empty_chunks += not self.text_chunks
            self._has_begun = True
            self._finish_reason = reason or self._finish_reason
            self.has_failed |= reason in _ABORTED

    def _note_parts(self, delta: Mapping[str, Any]) -> None:
        self._has_reasoning |= bool(delta.get("reasoning") or delta.get("reasoning_content"))
        self._calls += sum(bool((call.get("function") or {}).get("name")) for call in delta.get("tool_calls") or ())
        if self._form.response_format and delta.get("content"):
            self._content.append(delta["content"])

    def _add(self, now: float, room: int) -> None:
        self._times.append(now)
        self._room.append(room)

    def has_read(self, prompt_tokens: int) -> bool:
        """Whether the server's count of the prompt reaches this. Some servers count its cached part separately."""
        return self.prompt_tokens + (self.cached_tokens or 0) >= prompt_tokens

    @property
    def cached_tokens(self) -> int | None:
        cached = (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return None if cached is None else int(cached)

    @property
    def prompt_tokens(self) -> int:
        """By the server's count; 0 if it gives none."""
        names = ("prompt_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return sum(int(self.usage.get(name) or 0) for name in names)

    def tokens(self, asked: int) -> Tokens | Fault:
        """Judges the reply once it has ended."""
        empty = self.chunks - self.text_chunks
        finish = self._empty_finish is not None  # that chunk may be the last token's too
        without_usage = asked if self._finish_reason == "length" else min(asked, self._words + empty)
        count = int(self.usage.get("completion_tokens") or without_usage)
        unsent = count - sum(self._room) - empty - _REASONING_FRAME * self._has_reasoning - _CALL_FRAME * self._calls
        if self._form.may_end_early:
            return self._open_ended(asked, min(count, asked), max(0, unsent - finish))
        fault = Fault.UNSENT_TOKENS if self.chunks else Fault.NO_TOKENS
        # A reply may end inside a character, whose tokens llama-server then never sends.
        if not count or unsent > finish * (_LONGEST_CHARACTER - 1) or count > max(asked, self._words + empty + finish):
            return fault
        if count < asked:
            return Fault.SHORT_REPLY
        return self._timed(count, suspected_fault=fault if unsent > 1 else None if self.text_chunks else Fault.NO_TEXT)

    def _open_ended(self, asked: int, claimed: int, unsent: int) -> Tokens | Fault:
        """Judges a reply with tools or a schema. What it did not send counts as missing, and is no fault by itself."""
        is_cut = claimed == asked  # a parser may then still hold all of a call
        if not claimed or not (self.text_chunks or (is_cut and self._empty_finish is not None)):
            return Fault.NO_TOKENS
        if not is_cut and self._finish_reason in (None, "length"):
            return Fault.SHORT_REPLY
        sent = timed = claimed - unsent
        if self._calls:  # its frame was made before its first chunk or after its last
            timed = min(sent, max(self.text_chunks, sum(self._room) // _JSON_BYTES_IN_A_TOKEN))
        tokens = self._timed(timed, None if self.text_chunks else Fault.NO_TEXT)
        return replace(tokens, missing=asked - sent, has_wrong_form=not self._has_its_form(is_cut=is_cut))

    def _has_its_form(self, *, is_cut: bool) -> bool:
        if self._calls or (self._form.needs_call and not is_cut):
            return bool(self._calls)
        if not (self._form.is_chat and self._form.response_format):
            return True
        content = "".join(self._content)
        if is_cut:
            return bool(self._form.tool_choice or _JSON_START.match(content))
        try:
            json.loads(content, strict=False)
        except ValueError:
            return False
        return True

    def _timed(self, count: int, suspected_fault: Fault | None) -> Tokens:
        chunks = list(zip(self._times, self._room, strict=True))
        empty = [index for index, (_, room) in enumerate(chunks) if not room]
        # Tokens that the text does not explain are assigned to the latest empty chunks. The rest are keep-alives.
        hidden = max(0, count - self._words)
        keep_alives = set(empty[: max(0, len(empty) - hidden)])
        chunks = [chunk for index, chunk in enumerate(chunks) if index not in keep_alives]
        if hidden > len(empty) and self._empty_finish is not None:
            chunks.append((self._empty_finish, 0))
        # If tokens are still left over, some chunks had several, so an empty chunk need not be a token.
        is_certain = hidden <= sum(not room for _, room in chunks)
        first = next((at for at, room in chunks if room or is_certain), chunks[-1][0])
        opening = max(n for n, (at, _) in enumerate(chunks) if at - first <= n * _SHORTEST_STEP) + 1
        with_first = _tokens_in_first(opening, [room for _, room in chunks], count)
        empty_before_text = max(0, self.leading_empty_chunks - len(keep_alives)) if is_certain else 0
        return Tokens(count, first, chunks[-1][0], with_first, empty_before_text, suspected_fault)


def _text_of(delta: Mapping[str, Any]) -> str:
    """Some servers give the same reasoning under both of its names, so only one field is taken."""
    functions = [call.get("function") or {} for call in delta.get("tool_calls") or ()]
    calls = "".join(function.get(part) or "" for function in functions for part in ("name", "arguments"))
    return next((delta[name] for name in _TEXT_FIELDS if delta.get(name)), "") + calls


def _most_tokens(text: str) -> int:
    """A token with text has at least a byte of it, and a chunk of one short word is one token."""
    if _ONE_WORD.fullmatch(text):
        return 1 + (len(text) - 1) // _LETTERS_IN_A_TOKEN
    return len(text.encode(errors="replace"))


def _tokens_in_first(chunks: int, rooms: list[int], count: int) -> int:
    """Estimates how many of a reply's tokens its first chunks held. Each held one, and longer texts held more."""
    empty = rooms[:chunks].count(0)
    by_length = empty + round((count - rooms.count(0)) * sum(rooms[:chunks]) / (sum(rooms) or 1))
    return min(max(chunks, min(by_length, count - (len(rooms) - chunks))), count)
