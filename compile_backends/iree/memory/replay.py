"""Replays the allocations of a trial on a CPU, in the order in which the engine and the compiled module make them.

`SlabPool` models the allocator of IREE's CPU driver (`tlsf_pool.c` in its source), and counts resident bytes.
Each device cuts its buffers from slabs of 64 MiB. A page of a slab becomes resident when it is first written, and is
never given back. A larger buffer is mapped by itself, and goes back to the system when it is freed. So a process holds
what its smaller calls have touched in addition to its largest call, and the order of the calls matters.
"""

from __future__ import annotations

import random
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compile_backends.iree.memory.buffers import Buffers, Step
from compile_backends.iree.runtime.settings import IreeSettings
from search_spaces.arithmetic import ceil_div, round_up
from search_spaces.units import MIB

Batch = Sequence[tuple[int, int, int]]  # each kind of request: its input tokens, its output tokens, and how many

# Calls of one shape soon repeat their places in the pool, so only this many of them are replayed.
_LAYERS = 4
_LAYERS_OF_LARGE_CALL = 32  # its buffers spill into further slabs, and take longer to settle
_EQUAL_STEPS = 2
_GROWING_STEPS = 6  # generated attention needs a little more at each step, because the context grows
# One thread frees a shared layer's input while another starts the next layer. In traces, the first loses this often.
_LATE_SHARE = 0.25


SLAB_BYTES = 64 * MIB
_SIZE_CLASS_BITS = 6  # free blocks are filed under the leading bits of their length
_REMEMBERED_SLABS = 4


@dataclass
class PoolUsage:
    """The bytes of all the pools of a process. Live bytes are those of the buffers that have not been freed."""

    resident: int = 0
    resident_peak: int = 0
    live: int = 0
    live_peak: int = 0


class PooledBuffer(NamedTuple):
    pool: SlabPool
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


class SlabPool:
    """The allocator of one device. It looks for room in only a few of its slabs before it adds another."""

    def __init__(self, usage: PoolUsage) -> None:
        self.usage = usage
        self.freed: list[tuple[_Slab, int, int, bool]] = []  # these are taken back at the next allocation
        self._preferred = _Slab()
        self._remembered = deque[_Slab](maxlen=_REMEMBERED_SLABS)

    def allocate(self, size: int) -> PooledBuffer:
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
        return PooledBuffer(self, slab, offset, size)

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


class AllocationReplay:
    def __init__(self, buffers: Buffers, settings: IreeSettings, cache_bytes: int, seed: int) -> None:
        """`cache_bytes` is the size of the KV cache on each device. It comes from the pool too."""
        self.usage = PoolUsage()
        self.races = 0  # how many races the seed has decided in calls that are large enough to matter
        self._chance = random.Random(seed)
        self._buffers, self._plan, self._settings = buffers, buffers.plan, settings
        self._main, *self._others = (SlabPool(self.usage) for _ in range(settings.devices))
        self._steps = _EQUAL_STEPS if self._plan.attention == "paged" else _GROWING_STEPS
        for pool in (self._main, *self._others):
            pool.allocate(cache_bytes)

    def generate(self, batch: Batch) -> None:
        """Follows `Engine.generate`."""
        buffers, settings = self._buffers, self._settings
        held: list[PooledBuffer] = []  # the engine keeps the last logits until it has the next
        for step, ready in self._prefill_steps(batch):
            passing = [self._hidden_states(step, step.tokens * buffers.hidden_row), *held]
            if settings.prefill_logits == "all":
                passing.append(self._logits(step.tokens))
                held = [self._main.allocate(ready * buffers.logits_row)] if ready else []
            else:
                passing += [self._main.allocate(ready * buffers.hidden_row)] if ready else []
                held = [self._logits(ready)] if ready else []
            _free(passing[::-1])
        _free(held)
        for step in self._decode_steps(batch):
            if self._others:
                hidden = self._hidden_states(step, step.tokens * buffers.hidden_row)
                self._logits(step.tokens).free()
                hidden.free()
            else:
                self._hidden_states(step, step.tokens * buffers.logits_row).free()

    def _prefill_steps(self, batch: Batch) -> Iterator[tuple[Step, int]]:
        """Follows `Engine.prefill_chunks`. Yields each call's shape, and how many prompts it completes."""
        settings = self._settings
        chunk = settings.prefill_chunk or settings.max_context
        lasts = {ceil_div(prompt, chunk) - 1 for prompt, _, _ in batch}
        for number in sorted(lasts.union(_spread(max(lasts), self._steps))):
            cached, sequences, ready, ends = number * chunk, Counter[int](), Counter[int](), Counter[int]()
            for prompt, _, count in batch:
                if prompt > cached:
                    end = min(prompt, cached + chunk)
                    length = round_up(end - cached, settings.prompt_multiple)
                    sequences[length] += count
                    ready[length] += count if end == prompt else 0
                    ends[length] = max(ends[length], end)
            for length in sorted(sequences):
                yield Step(sequences[length], length, round_up(ends[length], settings.page_size)), ready[length]

    def _decode_steps(self, batch: Batch) -> Iterator[Step]:
        settings, steps = self._settings, max(output for _, output, _ in batch) - 1
        for number in _spread(steps, self._steps - 1):
            active = [(prompt + number + 1, count) for prompt, output, count in batch if number + 1 < output]
            sequences = settings.decode_batch or sum(count for _, count in active)
            yield Step(sequences, 1, round_up(max(active)[0], settings.page_size))

    def _hidden_states(self, step: Step, result_bytes: int) -> PooledBuffer:
        """Runs the layers, and returns the buffer of the call's result."""
        main, hidden_bytes = self._main, step.tokens * self._buffers.hidden_row
        if not self._plan.shared_layer and not self._others:
            result = main.allocate(result_bytes)
            _use(main, self._buffers.layer(step))
            return result
        scratch = self._buffers.layer(step)
        is_large = scratch > SLAB_BYTES // 8
        layers = max(_LAYERS, _LAYERS_OF_LARGE_CALL // self._settings.devices) if is_large else _LAYERS
        residual, late = main.allocate(hidden_bytes), list[PooledBuffer]()
        for _ in range(min(layers, self._plan.weights.model.layers)):
            output = main.allocate(hidden_bytes)
            if self._others:
                self._sharded_layer(step, residual)
            else:
                _use(main, scratch)
                _free(late)
                late = [residual] if self._chance.random() < _LATE_SHARE else []
                if not late:
                    residual.free()
                self.races += is_large
            residual = output
        result = main.allocate(result_bytes)
        _free([*late, residual])
        return result

    def _sharded_layer(self, step: Step, residual: PooledBuffer) -> None:
        """The devices take turns. Device 0 holds what is on its way to and from the others."""
        hidden_bytes = residual.size
        main, attention, mlp = self._main, self._buffers.attention(step), self._buffers.mlp(step)
        sent, received = [main.allocate(hidden_bytes) for _ in self._others], []
        for pool in self._others:
            received.append(main.allocate(hidden_bytes))
            _use(pool, attention)
        sums = main.allocate(2 * hidden_bytes)
        _use(main, attention)
        residual.free()
        for pool, buffer in zip(self._others, sent, strict=True):
            _use(pool, mlp)
            buffer.free(by_module=True)
        _use(main, mlp)
        for buffer in (sums, *received):
            buffer.free(by_module=True)

    def _logits(self, rows: int) -> PooledBuffer:
        """Each device computes a shard of the vocabulary, and device 0 joins the shards."""
        buffers, shards = self._buffers, []
        for pool in self._others:
            shards.append(self._main.allocate(rows * buffers.logits_shard_row))
            _use(pool, rows * (buffers.hidden_row + buffers.logits_shard_row))
        result = self._main.allocate(rows * buffers.logits_row)
        if shards:
            _use(self._main, rows * buffers.logits_shard_row)
        for shard in shards:
            shard.free(by_module=True)
        return result


def _use(pool: SlabPool, scratch_bytes: int) -> None:
    pool.allocate(scratch_bytes).free(by_module=True)


def _free(buffers: Sequence[PooledBuffer]) -> None:
    for buffer in buffers:
        buffer.free()


def _spread(count: int, most: int) -> Sequence[int]:
    """At most `most` of the numbers below `count`, evenly spaced, with the last among them."""
    return range(count) if count <= most else [count * (n + 1) // most - 1 for n in range(most)]
