"""Cuts a log of any size into clean blocks of whole lines. They stay bytes, so the encoding does not matter."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Protocol

BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = 4096  # repeated in the next block when one line is longer than a block
_FLOOD_LINES = 100
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_RETURNS_AS_NEWLINES = bytes.maketrans(b"\r", b"\n")


class Log(Protocol):
    def read(self, size: int, /) -> bytes: ...


def blocks(log: Log) -> Iterator[bytes]:
    rest, data = b"", log.read(BLOCK_BYTES)
    while data:
        # Without its NULs, UTF-16 reads as ASCII. Progress bars end their lines with a carriage return.
        text = rest + data.translate(_RETURNS_AS_NEWLINES, b"\0")
        data = log.read(BLOCK_BYTES)
        end = text.rfind(b"\n") + 1 if data else len(text)
        block, rest = (text[:end], text[end:]) if end else (text, text[-_OVERLAP_BYTES:])
        yield _TERMINAL_CODE.sub(b"", block)


def without_floods(block: bytes) -> bytes:
    """Where very many lines differ only in their numbers, keeps only the last of them."""
    shapes = block.translate(None, b"0123456789").split(b"\n")
    counts, last = Counter(shapes), {shape: number for number, shape in enumerate(shapes)}
    lines = enumerate(zip(block.split(b"\n"), shapes, strict=True))
    return b"\n".join(line for number, (line, shape) in lines if counts[shape] < _FLOOD_LINES or last[shape] == number)
