"""Attention as vector code for CPUs. It reads the pages where they lie, and stores no scores.

The cache is kept in blocks of 16 slots, so that one vector holds a feature of 16 keys:
keys are [block, head, feature, slot], values [block, head, slot, feature], scales [block, head, slot].
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from compile_backends.iree.kernels.operands import HIDDEN_SCORE, ColumnSlice
from compile_backends.iree.mlir.buffers import Buffer
from compile_backends.iree.mlir.control import loop
from compile_backends.iree.mlir.module import Module, Tensors, Workgroup
from compile_backends.iree.mlir.tensors import Tensor
from compile_backends.iree.mlir.values import (
    F32,
    I32,
    INDEX,
    Index,
    Value,
    absolute,
    as_index,
    constant,
    exp,
    fma,
    lane_maximum,
    lane_numbers,
    lane_sum,
    maximum,
    minimum,
    round_even,
    select,
    shuffle,
    sqrt,
)
from compile_backends.iree.model.plan import ModulePlan
from search_spaces.arithmetic import largest_divisor

BLOCK = 16
_SPAN_BLOCKS = 16  # blocks whose scores are on the stack at once
_WORKGROUP_TOKENS = 16


@dataclass(frozen=True)
class PagedAttention:
    module: Module
    plan: ModulePlan

    def attend(self, q: ColumnSlice, k: ColumnSlice, v: ColumnSlice, held: Tensors, window: int | None) -> Tensor:
        def pick(*names: str) -> Tensors:
            return {name: held[name] for name in names if name in held}

        model, shard, planes = self.plan.weights.model, self.plan.weights.sharding, self.plan.cache_planes
        heads = Heads(shard.kv_heads, shard.queries_per_kv_head, model.head_size, model.norm_epsilon)
        new = {"k": k.tensor, "v": v.tensor} | pick("rotation", "slots", "k_norm")
        store, reads = (
            StoreInCache(heads, k.start, v.start),
            {"q": q.tensor} | pick("rotation", "positions", "pages", "q_norm"),
        )
        kernel = Attend(heads, q.start, self.plan.page_size, window)
        result = Tensor.planned((q.tensor.shape[0], shard.heads * model.head_size), F32)
        if held["positions"].shape[1] == 1:  # in a decode step no token sees another new one, so one dispatch does
            updated = self.module.launch(replace(kernel, store=store), reads | new, writes=result, **pick(*planes))
            held |= {name: updated[name] for name in planes}
        else:
            held |= self.module.launch(store, new, **pick(*planes))
            self.module.launch(kernel, reads | pick(*planes), writes=result)
        return result


@dataclass(frozen=True)
class Heads:
    kv_heads: int
    queries_per_kv_head: int
    size: int
    epsilon: float

    def load(self, group: Workgroup, name: str, token: Value, column: Value) -> Value:
        return group.buffers[name].load(token * group.shapes[name][1] + column, self.size)

    def load_rotated(self, group: Workgroup, name: str, token: Value, column: Value) -> Value:
        x, size, half = self.load(group, name, token, column), self.size, self.size // 2
        if norm := group.buffers.get(f"{name}_norm"):
            x = x / sqrt(lane_sum(x * x) / size + self.epsilon) * norm.load(0, size)
        cos, sin = (group.buffers["rotation"].load(token * size + start, half) for start in (0, half))
        first, second = shuffle(x, x, range(half)), shuffle(x, x, range(half, size))
        return shuffle(first * cos - second * sin, second * cos + first * sin, range(size))


@dataclass(frozen=True)
class StoreInCache:
    heads: Heads
    key_start: int
    value_start: int

    def grid(self, shapes: Mapping[str, tuple[Index, ...]]) -> tuple[Index, ...]:
        return ((shapes["slots"][0] + (_WORKGROUP_TOKENS - 1)) // _WORKGROUP_TOKENS,)

    def run(self, group: Workgroup) -> None:
        staged, first = self.staging(group), group.place[0] * _WORKGROUP_TOKENS
        for head in loop(0, self.heads.kv_heads):  # neighbouring tokens' keys share their cache lines
            for token in loop(first, minimum(first + _WORKGROUP_TOKENS, group.shapes["slots"][0])):
                self.store(group, staged, token, head)

    def staging(self, group: Workgroup) -> Buffer:
        return Buffer.on_stack(self.heads.size, group.buffers["keys"].element)

    def store(self, group: Workgroup, staged: Buffer, token: Value, head: Value) -> None:
        heads, size, slot = self.heads, self.heads.size, group.buffers["slots"][token].to(INDEX)
        block, offset = (slot // BLOCK * heads.kv_heads + head) * BLOCK, slot % BLOCK
        key = heads.load_rotated(group, "k", token, head * size + self.key_start)
        staged.store(0, _encode(group, "keys", key, block + offset))
        for feature in loop(0, size):
            group.buffers["keys"].store(block * size + feature * BLOCK + offset, staged[feature])
        value = heads.load(group, "v", token, head * size + self.value_start)
        group.buffers["values"].store((block + offset) * size, _encode(group, "values", value, block + offset))


def _encode(group: Workgroup, plane: str, x: Value, scale_at: Value) -> Value:
    if scales := group.buffers.get(f"{plane}_scales"):
        scale = maximum(lane_maximum(absolute(x)) / 127, 1e-30)
        scales.store(scale_at, scale)
        x = round_even(x / scale)
    return x.to(group.buffers[plane].element)


@dataclass(frozen=True)
class Attend:
    heads: Heads
    query_start: int
    page_size: int
    window: int | None
    store: StoreInCache | None = None  # stores each sequence's one new token first

    @property
    def together(self) -> int:
        """The number of query heads that share one pass over a KV head."""
        return largest_divisor(self.heads.queries_per_kv_head, 7)

    def grid(self, shapes: Mapping[str, tuple[Index, ...]]) -> tuple[Index, ...]:
        (batch, length), heads = shapes["positions"], self.heads.kv_heads * self.heads.queries_per_kv_head
        return (length + (_WORKGROUP_TOKENS - 1)) // _WORKGROUP_TOKENS, heads // self.together, batch

    def run(self, group: Workgroup) -> None:
        tile, _, sequence = group.place
        attention, length = _TokenAttention(self, group), group.shapes["positions"][1]
        if self.store:  # workgroups that share a KV head write the same bytes
            kv_head = attention.first_head // self.heads.queries_per_kv_head
            self.store.store(group, self.store.staging(group), sequence, kv_head)
        for token in loop(tile * _WORKGROUP_TOKENS, minimum((tile + 1) * _WORKGROUP_TOKENS, length)):
            attention.attend(sequence * length + token)


class _TokenAttention:
    """One token's attention for a few query heads, with a running softmax over spans of the context."""

    def __init__(self, kernel: Attend, group: Workgroup) -> None:
        self.kernel, self.group = kernel, group
        self.size, self.members = kernel.heads.size, range(kernel.together)
        self.first_head = group.place[1] * kernel.together
        self.queries = Buffer.on_stack(kernel.together * self.size, F32)
        self.outputs = Buffer.on_stack(kernel.together * self.size, F32)
        self.scores = Buffer.on_stack(_SPAN_BLOCKS * kernel.together * BLOCK, F32)

    def attend(self, token: Value) -> None:
        kernel, group, size, count = self.kernel, self.group, self.size, len(self.members)
        for head in loop(0, count):
            query = kernel.heads.load_rotated(group, "q", token, (self.first_head + head) * size + kernel.query_start)
            self.queries.store(head * size, query * size**-0.5)
            self.outputs.store(head * size, constant(0, F32.times(size)))
        newest = group.buffers["positions"][token].to(INDEX)
        oldest = maximum(newest - (kernel.window - 1), 0) if kernel.window else as_index(0)
        end = newest // BLOCK + 1
        running = [constant(HIDDEN_SCORE, F32)] * count + [constant(0, F32)] * count  # maxima, then sums
        for start in loop(oldest // BLOCK, end, _SPAN_BLOCKS, carry=running):
            blocks = minimum(end - start, _SPAN_BLOCKS)
            tops = [maximum(*pair) for pair in zip(self._score(start, blocks, oldest, newest), running, strict=False)]
            decays = [exp(running[member] - tops[member]) for member in self.members]
            sums = self._exponentiate(start, blocks, tops)
            self._mix_values(start, blocks, decays)
            running[:] = tops + [running[count + member] * decays[member] + sums[member] for member in self.members]
        for member in self.members:
            at = token * group.shapes["result"][1] + (self.first_head + member) * size
            group.buffers["result"].store(at, self.outputs.load(member * size, size) / running[count + member])

    def _slots(self, block: Value) -> Value:
        """Where a block of this sequence and KV head starts, in slots of one head."""
        heads, per_page = self.kernel.heads, self.kernel.page_size // BLOCK
        page = self.group.buffers["pages"][self.group.place[2] * self.group.shapes["pages"][1] + block // per_page]
        physical = page.to(INDEX) * per_page + block % per_page
        return (physical * heads.kv_heads + self.first_head // heads.queries_per_kv_head) * BLOCK

    def _scores_at(self, block: Value, member: int) -> Value:
        return (block * len(self.members) + member) * BLOCK

    def _score(self, start: Value, blocks: Value, oldest: Value, newest: Value) -> list[Value]:
        """Fills in the scores of a span, and returns each head's largest."""
        buffers, count = self.group.buffers, len(self.members)
        # With few heads, several sums for each hide the multiplier's latency.
        unrolled = largest_divisor(self.size, 8 if count == 1 else 2)
        chains = unrolled if count <= 3 else 1
        tops = [constant(HIDDEN_SCORE, F32.times(BLOCK))] * count
        for block in loop(0, blocks, carry=tops):
            slots, upcoming = self._slots(start + block), self._slots(start + minimum(block + 1, blocks - 1))
            totals = [constant(0, F32.times(BLOCK))] * (count * chains)
            for feature in loop(0, self.size, unrolled, carry=totals):
                for step in range(0, unrolled, 2):
                    buffers["keys"].prefetch(upcoming * self.size + (feature + step) * BLOCK)
                    buffers["values"].prefetch(slots * self.size + (feature + step) * BLOCK)
                for step in range(unrolled):
                    keys = buffers["keys"].load(slots * self.size + (feature + step) * BLOCK, BLOCK).to(F32)
                    for member in self.members:
                        chain = step % chains * count + member
                        totals[chain] = fma(self.queries[feature + (member * self.size + step)], keys, totals[chain])
            positions = lane_numbers(BLOCK) + ((start + block) * BLOCK).to(I32)
            visible = (positions <= newest.to(I32)) & (oldest.to(I32) <= positions)
            for member in self.members:
                score = sum(totals[member + count :: count], totals[member])
                if scales := buffers.get("keys_scales"):
                    score = score * scales.load(slots, BLOCK)
                score = select(visible, score, HIDDEN_SCORE)
                self.scores.store(self._scores_at(block, member), score)
                tops[member] = maximum(tops[member], score)
        return [lane_maximum(top) for top in tops]

    def _exponentiate(self, start: Value, blocks: Value, tops: list[Value]) -> list[Value]:
        """Turns scores into weights, and returns each head's sum."""
        sums = [constant(0, F32.times(BLOCK))] * len(tops)
        for block in loop(0, blocks, carry=sums):
            for member in self.members:
                weights = exp(self.scores.load(self._scores_at(block, member), BLOCK) - tops[member])
                sums[member] = sums[member] + weights
                if scales := self.group.buffers.get("values_scales"):
                    weights = weights * scales.load(self._slots(start + block), BLOCK)
                self.scores.store(self._scores_at(block, member), weights)
        return [lane_sum(total) for total in sums]

    def _mix_values(self, start: Value, blocks: Value, decays: list[Value]) -> None:
        lanes = largest_divisor(self.size, 64 if len(decays) == 1 else 32 if len(decays) <= 3 else 16)
        for feature in loop(0, self.size, lanes):
            totals = [self.outputs.load(feature + m * self.size, lanes) * decays[m] for m in self.members]
            for block in loop(0, blocks, carry=totals):
                slots = self._slots(start + block)
                for slot in loop(0, BLOCK, carry=totals):
                    values = self.group.buffers["values"].load((slots + slot) * self.size + feature, lanes).to(F32)
                    for member in self.members:
                        weight = self.scores[self._scores_at(block, member) + slot]
                        totals[member] = fma(weight, values, totals[member])
            for member in self.members:
                self.outputs.store(feature + member * self.size, totals[member])
