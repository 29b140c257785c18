"""A model of the allocator of IREE's CPU driver (`tlsf_pool.c` in its source), which counts resident bytes.

Each device cuts its buffers from slabs of 64 MiB. A page of a slab becomes resident when it is first written, and is
never given back. A larger buffer is mapped by itself, and goes back to the system when it is freed. So a process holds
what its smaller calls have touched in addition to its largest call, and the order of the calls matters.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from search_spaces.units import MIB

SLAB_BYTES = 64 * MIB
_SIZE_CLASS_BITS = 6  # free blocks are filed under the leading bits of their length
_REMEMBERED_SLABS = 4


@dataclass
class Usage:
    """The bytes of all the pools of a process. Live bytes are those of the buffers that have not been freed."""

    resident: int = 0
    resident_peak: int = 0
    live: int = 0
    live_peak: int = 0


class Buffer(NamedTuple):
    pool: Pool
    slab: _Slab | None  # None for a buffer that is larger than a slab
    offset: int
    size: int

    def free(self, *, by_module: bool = False) -> None:
        """`by_module` is true if the compiled code frees the buffer, and false if its last reference is dropped."""
        self.pool.usage.live -= self.size
        if self.slab:
            self.pool.freed.append((self.slab, self.offset, self.size, by_module))
        else:
            self.pool.usage.resident -= self.size


class Pool:
    """The allocator of one device. It looks for room in only a few of its slabs before it adds another."""

    def __init__(self, usage: Usage) -> None:
        self.usage = usage
        self.freed: list[tuple[_Slab, int, int, bool]] = []  # these are taken back at the next allocation
        self._preferred = _Slab()
        self._remembered = deque[_Slab](maxlen=_REMEMBERED_SLABS)

    def allocate(self, size: int) -> Buffer:
        usage = self.usage
        if size > SLAB_BYTES:
            slab, offset = None, 0
            usage.resident += size
        else:
            slab, offset = self._place(size)
            if offset + size > slab.touched:
                usage.resident += offset + size - slab.touched
                slab.touched = offset + size
        usage.live += size
        usage.live_peak = max(usage.live_peak, usage.live)
        usage.resident_peak = max(usage.resident_peak, usage.resident)
        return Buffer(self, slab, offset, size)

    def _place(self, size: int) -> tuple[_Slab, int]:
        while self.freed:
            slab, start, length, by_module = self.freed.pop()
            slab.give_back(start, length)
            if not by_module:
                self._preferred = slab
            elif slab not in self._remembered:
                self._remembered.append(slab)
        for slab in (self._preferred, *self._remembered):
            if (offset := slab.take(size)) is not None:
                self._preferred = slab
                return slab, offset
        self._preferred = _Slab()
        return self._place(size)


class _Slab:
    def __init__(self) -> None:
        self.touched = 0  # buffers are cut from the front of a free block, so the resident pages are the first ones
        self._free = {0: SLAB_BYTES}  # the length of each free block, by its offset

    def take(self, size: int) -> int | None:
        """Cuts a buffer from the smallest free block that the allocator finds for it, and returns its offset."""
        # The search starts at the next size class, so it passes over a block that would only just fit.
        shift = max(0, size.bit_length() - _SIZE_CLASS_BITS)
        wanted = -(-size >> shift) << shift
        fitting = [(length, offset) for offset, length in self._free.items() if length >= wanted]
        if not fitting:
            return None
        length, offset = min(fitting)
        del self._free[offset]
        if length > size:
            self._free[offset + size] = length - size
        return offset

    def give_back(self, offset: int, size: int) -> None:
        size += self._free.pop(offset + size, 0)
        for start, length in self._free.items():
            if start + length == offset:
                self._free[start] += size
                return
        self._free[offset] = size
