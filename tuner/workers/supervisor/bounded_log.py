"""Logs a process's output without keys and prompts. Only the start and the end of a very long output are kept."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from search_spaces.privacy.masking import OutputMask
from search_spaces.privacy.private_files import append_privately
from tuner.measure.private_output import OWN_WORDS, PRIVATE_FROM_HERE

_KEPT_BYTES = 256 << 10  # how much of the start, and of the end, is kept
_CUT_LINE = re.compile(rb"[^\r\n]{0,4096}")
_MARK = f"{PRIVATE_FROM_HERE}\n".encode()


class _Ends:
    """The start and the end of a stream."""

    def __init__(self) -> None:
        self.head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self.head)
        self.head += data[:room]
        self._tail += data[room:]
        self._dropped += max(0, len(self._tail) - _KEPT_BYTES)
        del self._tail[:-_KEPT_BYTES]

    def text(self, start: int = 0) -> str:
        head, tail = bytes(self.head[start:]), bytes(self._tail)
        if not self._dropped:
            return (head + tail).decode(errors="replace")
        # Part of a secret would not be recognized, so the lines that were cut in two are dropped too.
        kept_head, kept_tail = _CUT_LINE.sub(b"", head[::-1], count=1)[::-1], _CUT_LINE.sub(b"", tail, count=1)
        dropped = self._dropped + len(head) + len(tail) - len(kept_head) - len(kept_tail)
        return (kept_head + f"\n[{dropped} bytes left out]\n".encode() + kept_tail).decode(errors="replace")


class BoundedLog:
    def __init__(self, path: Path, heading: str, variables: Iterable[str | None] = ()) -> None:
        """`variables` are the values that the command sets itself, which need no masking."""
        self._path = path
        self._mask = OutputMask([heading, *filter(None, variables)])
        self._public = _Ends()
        self._private: _Ends | None = None  # what follows the mark; it stays in memory
        self._latest = b""  # the end of the output so far, where the mark may have begun
        self._written = 0  # bytes of the start written so far; whole lines only, so that no secret is split
        self._append(f"{heading}\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._append(self._public.text(self._written))

    def write(self, data: bytes) -> None:
        if self._private:
            self._private.add(data)
            return
        _, mark, rest = (self._latest + data).partition(_MARK)
        self._latest = (self._latest + data)[-len(_MARK) :]
        self._public.add(data[: len(data) - len(rest)])
        if mark:
            self._private = _Ends()
            self._private.add(rest)
        head = self._public.head
        end = max(self._written, *(head.rfind(line_end, self._written) + 1 for line_end in (b"\n", b"\r")))
        self._append(head[self._written : end].decode(errors="replace"))
        self._written = end

    def text(self) -> str:
        return self._shown(self._public.text())

    def private_text(self) -> str:
        """What was printed once real prompts had been sent. It must not be stored or shown."""
        return self._mask(self._private.text()) if self._private else ""

    def _shown(self, text: str) -> str:
        return self._mask(text).replace(OWN_WORDS, "")

    def _append(self, text: str) -> None:
        if text:
            # A full disk must not make the trial fail.
            with contextlib.suppress(OSError), append_privately(self._path) as file:
                file.write(self._shown(text).encode(errors="replace"))
