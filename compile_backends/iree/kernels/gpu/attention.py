"""Attention on a GPU. Its kernel fetches each page from where it lies in the cache.

The context is a run-time number of blocks of a known size, which is what IREE needs to use matrix instructions.
The axes are b for a tile or a sequence, t for a token in it, n for a bucket, p for a block, s for a slot in it, h for a
KV head, g for one of its query heads, and d and e for features.
"""

from collections.abc import Callable
from dataclasses import dataclass

from compile_backends.iree.kernels.gathered_attention import is_visible
from compile_backends.iree.kernels.gpu.bytes import from_byte, to_bytes
from compile_backends.iree.kernels.operands import HIDDEN_SCORE, ColumnSlice
from compile_backends.iree.kernels.tensor_linear import rms_norm
from compile_backends.iree.mlir.control import loop
from compile_backends.iree.mlir.module import Tensors
from compile_backends.iree.mlir.tensors import (
    Tensor,
    attention,
    compute,
    contract,
    gather_rows,
    one_dispatch,
    partial_attention,
    position,
    scatter_rows,
    tabulate,
)
from compile_backends.iree.mlir.values import (
    F32,
    INDEX,
    TYPES,
    Type,
    Value,
    constant,
    exp,
    exp2,
    maximum,
    minimum,
    select,
)
from compile_backends.iree.model.plan import MATRIX_SIDE, ModulePlan
from search_spaces.arithmetic import round_up

# Writes and reads a GPU's KV cache. Its planes are laid out as [page, head, slot, feature].


@dataclass(frozen=True)
class Cache:
    plan: ModulePlan

    def store(self, plane: str, new: Tensor, held: Tensors) -> None:
        def scatter(name: str, vectors: Tensor) -> None:
            (slots, heads, *size), places = held[name].shape, held["places"]
            flat = scatter_rows(held[name].reshape(slots * heads, *size), places, vectors.to(held[name].element))
            held[name] = flat.reshape(*held[name].shape)

        if f"{plane}_scales" in held:
            new, scales = to_bytes(new, self.plan.kv_dtype)
            scatter(f"{plane}_scales", scales)
        scatter(plane, new)

    def reader(self, plane: str, held: Tensors, axes: str) -> Callable[[], Tensor]:
        """Views the cache as pages, which must be done outside the kernel. The result reads them inside it."""
        size, blocks, heads = self.plan.page_size, held["blocks"], self.plan.weights.sharding.kv_heads
        planes = [held[name] for name in (plane, f"{plane}_scales") if name in held]
        codes, *scales = (t.reshape(t.shape[0] // size, heads, size, *t.shape[2:]) for t in planes)

        def by_slot(tensor: Tensor) -> Tensor:
            rank = len(blocks.shape) - 1

            def element(*at: Value) -> Value:
                (head, offset, *feature), block = at[rank:], at[:rank]
                slot = blocks[(*block, offset)].to(INDEX)
                return tensor[(slot // size, head, slot % size, *feature)]

            return tabulate((*blocks.shape[:-1], heads, blocks.width, *tensor.shape[3:]), element)

        def decode(code: Value, scale: Value) -> Value:
            return from_byte(code, scale, self.plan.kv_dtype).to(TYPES[self.plan.operand])

        def read(gathered: Tensor, *factors: Tensor) -> Tensor:
            if factors:
                return compute(f"{axes},{axes[:-1]}->{axes}", decode, gathered, *factors)
            return gathered.to(TYPES[self.plan.operand])

        if self.plan.context_block == size:
            return lambda: read(*(gather_rows(tensor, blocks) for tensor in (codes, *scales)))
        # The compiler fails if one kernel reads both the codes and their scales by slot, so the scales are copied.
        copied = one_dispatch(lambda: [by_slot(scales[0])]) if scales else []
        return lambda: read(by_slot(codes), *copied)


@dataclass(frozen=True)
class GpuAttention:
    plan: ModulePlan

    @property
    def _operand(self) -> Type:
        return TYPES[self.plan.operand]

    @property
    def _scale(self) -> float:
        return float(self.plan.weights.model.head_size**-0.5)

    def attend(self, q: ColumnSlice, k: ColumnSlice, v: ColumnSlice, held: Tensors, window: int | None) -> Tensor:
        shard, size, rows = self.plan.weights.sharding, self.plan.weights.model.head_size, q.tensor.shape[0]
        Cache(self.plan).store("keys", self._padded(self._rotated(k, shard.kv_heads, held, "k_norm")), held)
        Cache(self.plan).store("values", self._padded(self._heads(v, shard.kv_heads, size)), held)
        queries = self._padded(self._rotated(q, shard.heads, held, "q_norm"))
        if len(held["positions"].shape) == 1:
            attended = self._decode(queries, held, window)
        else:
            tiles = queries.reshape(*held["positions"].shape, shard.kv_heads, shard.queries_per_kv_head, queries.width)
            prefill = self._fused if self.plan.attention == "fused" else self._plain
            attended = prefill(tiles, held, window).reshape(*queries.shape)
        return (attended if queries.width == size else attended.part(None, None, range(size))).reshape(
            rows, shard.heads * size
        )

    def _padded(self, x: Tensor) -> Tensor:
        if x.width == self.plan.cached_head_size:
            return x
        shape = (*x.shape[:2], self.plan.cached_head_size)
        return tabulate(shape, lambda row, head, d: select(d < x.width, x[row, head, minimum(d, x.width - 1)], 0))

    def _heads(self, x: ColumnSlice, heads: int, *features: int) -> Tensor:
        size, first = self.plan.weights.model.head_size, x.start // self.plan.weights.model.head_size
        every_head = x.tensor.reshape(x.tensor.shape[0], x.tensor.width // size, *features)
        return every_head.part(None, range(first, first + heads), *(None for _ in features))

    def _rotated(self, x: ColumnSlice, heads: int, held: Tensors, norm: str) -> Tensor:
        model, rows = self.plan.weights.model, x.tensor.shape[0]
        size = model.head_size
        if norm in held:
            normed = rms_norm(self._heads(x, heads, size), held[norm], model.norm_epsilon)
            x = ColumnSlice(normed.to(self._operand).reshape(rows, heads * size))
        halves = self._heads(x, heads, 2, size // 2)

        def rotate(first: Value, second: Value, cos: Value, sin: Value) -> Value:
            a, b = first.to(F32), second.to(F32)
            return select(position(2).equals(0), a * cos - b * sin, b * cos + a * sin).to(self._operand)

        parts = [halves.part(None, None, side, None) for side in (0, 1)]
        angles = [held["rotation"].part(None, kind, None) for kind in (0, 1)]
        return compute("thd,thd,td,td->thsd", rotate, *parts, *angles, s=2).reshape(rows, heads, size)

    def _fused(self, queries: Tensor, held: Tensors, window: int | None) -> Tensor:
        keys, values = (Cache(self.plan).reader(plane, held, "bphsd") for plane in ("keys", "values"))
        size = self.plan.context_block

        def sees(at: Value) -> Value:
            return is_visible(position(2) * size + position(3), at, window)

        def kernel() -> list[Tensor]:
            visible = compute("bt->btps", sees, held["positions"], p=held["blocks"].shape[1], s=size)
            pattern = "bthgd,bphsd,bphse,btps->bthge"
            return [attention("bhgtedps", pattern, self._scale, queries, keys(), values(), visible).to(self._operand)]

        return one_dispatch(kernel)[0]

    def _plain(self, queries: Tensor, held: Tensors, window: int | None) -> Tensor:
        keys, values = (Cache(self.plan).reader(plane, held, "bphsd") for plane in ("keys", "values"))

        def masked(product: Value, at: Value) -> Value:
            visible = is_visible(position(4) * self.plan.context_block + position(5), at, window)
            return select(visible, product * self._scale, HIDDEN_SCORE)

        def score() -> list[Tensor]:
            products = contract("bthgd,bphsd->bhgtps", queries, keys())
            return [compute("bhgtps,bt->bhgtps", masked, products, held["positions"])]

        (scores,) = one_dispatch(score)
        top = compute("bhgtps->bhgt", maximum, scores, initial=constant(HIDDEN_SCORE, F32))
        totals = compute(
            "bhgtps,bhgt->bhgt", lambda so_far, x, best: so_far + exp(x - best), scores, top, initial=constant(0, F32)
        )
        shares = compute(
            "bhgtps,bhgt,bhgt->bhgtps",
            lambda x, best, total: (exp(x - best) / total).to(self._operand),
            scores,
            top,
            totals,
        )
        # The compiler fails on a product that reads the values in place, so they are copied, transposed.
        (copied,) = one_dispatch(lambda: [compute("bphse->bheps", lambda x: x, values())])
        (mixed,) = one_dispatch(lambda: [contract("bhgtps,bheps->bhgte", shares, copied).to(self._operand)])
        return compute("bhgte->bthge", lambda x: x, mixed)

    def _decode(self, queries: Tensor, held: Tensors, window: int | None) -> Tensor:
        """One token makes too few workgroups, so each bucket of its context gets some, and the results are merged."""
        shard, size, block = self.plan.weights.sharding, queries.width, self.plan.context_block
        (sequences, buckets, blocks), group = held["blocks"].shape[:3], shard.queries_per_kv_head
        keys, values = (Cache(self.plan).reader(plane, held, "bnphsd") for plane in ("keys", "values"))
        # The query heads of a KV head are the rows of the matrix instructions, and the last is repeated to fill them.
        rows = round_up(group, MATRIX_SIDE)
        padded = tabulate(
            (sequences, buckets, shard.kv_heads, rows, size),
            lambda b, _, h, g, d: queries[b, h * group + minimum(g, group - 1), d],
        )

        def sees(at: Value) -> Value:
            return is_visible((position(1) * blocks + position(2)) * block + position(3), at, window)

        def kernel() -> list[Tensor]:
            visible = compute("b->bnps", sees, held["positions"], n=buckets, p=blocks, s=block)
            pattern = "bnhgd,bnphsd,bnphse,bnps->bnhge"
            return partial_attention("bnhgedps", pattern, self._scale, padded, keys(), values(), visible)

        mixed, tops, totals = one_dispatch(kernel)

        def merged(row: Value, head: Value, feature: Value) -> Value:
            sequence, kv_head, member = minimum(row, sequences - 1), head // group, head % group
            running = [constant(start, F32) for start in (HIDDEN_SCORE, 0, 0)]
            for bucket in loop(0, buckets, carry=running):
                at, (top, total, value) = (sequence, bucket, kv_head, member), running
                new_top = maximum(top, own_top := tops[at])
                old, new = exp2(top - new_top), exp2(own_top - new_top)
                running[:] = new_top, total * old + totals[at] * new, value * old + mixed[(*at, feature)] * new
            return (running[2] / running[1]).to(self._operand)

        return tabulate(queries.shape, merged)
