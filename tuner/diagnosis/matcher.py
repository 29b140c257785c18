"""Cuts a log of any size into blocks of whole lines, and searches each for many patterns at once.

Blocks stay bytes, so the encoding does not matter. RE2 searches in one pass, in linear time.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import re2

from compile_backends.base.signature import Signature
from tuner.diagnosis.look_alikes import DIED, LINES_TO_RECOVER, RECOVERED, is_look_alike

BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = 4096  # repeated in the next block when one line is longer than a block
_FLOOD_LINES = 100
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_RETURNS_AS_NEWLINES = bytes.maketrans(b"\r", b"\n")

REPORT_BYTES = 32 << 10  # how much of the log after the evidence is kept, to read figures from
_EVIDENCE_BYTES = 600
_AUTOMATON_BYTES = 32 << 20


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


@dataclass
class LogMatch:
    rank: int  # the signature's place in `Matcher.ranked`
    evidence: bytes
    report: bytes  # the log from the evidence on
    option: bytes | None  # the option that the tool refused, if the signature names one


class Matcher:
    def __init__(self, ranked: Sequence[Signature], clues: Collection[str]) -> None:
        """`ranked` has the best explanation first. `clues` are further patterns that `patterns_in` reports."""
        self.ranked = ranked
        self._options = re2.Options()
        self._options.encoding = re2.Options.Encoding.LATIN1
        self._options.never_nl, self._options.max_mem = True, _AUTOMATON_BYTES
        self._patterns = list(dict.fromkeys([*(signature.pattern for signature in ranked), *clues, RECOVERED, DIED]))
        self._all = re2.Set.SearchSet(self._options)
        for pattern in self._patterns:
            self._all.Add(f"(?m){pattern}".encode())
        self._all.Compile()

    def patterns_in(self, block: bytes) -> set[str]:
        return {self._patterns[number] for number in self._all.Match(block) or ()}

    def end_of_recovery(self, block: bytes) -> int:
        """Where the block's last recovery ends, of those before any process died; 0 if there is none."""
        death = next(iter(self._spans(DIED, block)), (len(block),))[0]
        return max((end for _, end in self._spans(RECOVERED, block[:death])), default=0)

    def find(
        self, block: bytes, recovered_at: int, present: Collection[str], seen: Collection[str], better_than: int
    ) -> LogMatch | None:
        """The best real report of a failure in the block. `present` has its patterns, and `seen` the log's so far."""
        ranks = [
            rank
            for rank, signature in enumerate(self.ranked[:better_than])
            if signature.pattern in present and (not signature.when or signature.when in seen)
        ]
        since_recovery = without_floods(block[recovered_at:]) if ranks else b""  # checking a match in Python is slow
        for rank in ranks:
            if finding := self._first(rank, block if self.ranked[rank].is_warning else since_recovery):
                return finding
        return None

    def _first(self, rank: int, block: bytes) -> LogMatch | None:
        signature = self.ranked[rank]
        for match in re2.finditer(f"(?m){signature.pattern}".encode(), block, self._options):
            start, end = match.span()
            first, last = _line_around(block, start)
            parts = block[first:start], block[start : min(end, last)], block[end:last]
            previous = block[_line_around(block, max(first - 1, 0))[0] : first]
            following = b"\n".join(block[last : last + 2 * _EVIDENCE_BYTES].split(b"\n")[: LINES_TO_RECOVER + 1])
            if signature.is_warning or not is_look_alike(*parts, previous, following):
                option = match.groupdict().get(b"option")
                return LogMatch(rank, block[first:last], block[first : first + REPORT_BYTES], option)
        return None

    def _spans(self, pattern: str, block: bytes) -> list[tuple[int, int]]:
        return [match.span() for match in re2.finditer(pattern.encode(), block, self._options)]


def _line_around(block: bytes, start: int) -> tuple[int, int]:
    """The bounds of the line that contains `start`. A long line is cut to the part near it."""
    earliest = max(0, start - _EVIDENCE_BYTES)
    latest = min(len(block), start + _EVIDENCE_BYTES)
    last = block.find(b"\n", start, latest)
    return block.rfind(b"\n", earliest, start) + 1 or earliest, latest if last < 0 else last
