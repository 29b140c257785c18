"""Attention as tensor algebra for CPUs: each sequence's pages are gathered, then attended to."""

from dataclasses import dataclass

from compile_backends.iree.kernels.operands import HIDDEN_SCORE, ColumnSlice
from compile_backends.iree.kernels.tensor_linear import rms_norm
from compile_backends.iree.mlir.module import Tensors
from compile_backends.iree.mlir.tensors import (
    Tensor,
    attention,
    compute,
    contract,
    position,
    scatter_rows,
    tabulate,
)
from compile_backends.iree.mlir.values import (
    F32,
    I32,
    INDEX,
    TYPES,
    Type,
    Value,
    absolute,
    constant,
    exp,
    maximum,
    round_even,
    select,
)
from compile_backends.iree.model.plan import ModulePlan


@dataclass(frozen=True)
class GatheredAttention:
    """Attends over a gathered copy of the pages. The KV cache is laid out as [slot, head, feature]."""

    plan: ModulePlan

    @property
    def _head_size(self) -> int:
        return self.plan.weights.model.head_size

    @property
    def _operand(self) -> Type:
        return TYPES[self.plan.operand]

    def attend(self, q: ColumnSlice, k: ColumnSlice, v: ColumnSlice, held: Tensors, window: int | None) -> Tensor:
        shard, size = self.plan.weights.sharding, self._head_size
        (batch, length), tokens = held["positions"].shape, q.tensor.shape[0]
        kv_heads, group = shard.kv_heads, shard.queries_per_kv_head
        self._store("keys", self._rotated(k, kv_heads, held, "k_norm"), held)
        self._store("values", self._heads(v, kv_heads), held)
        rotated = self._rotated(q, shard.heads, held, "q_norm").reshape(batch, length, kv_heads, group, size)
        queries = compute("bthgd->bhgtd", lambda x: x.to(self._operand), rotated)
        keys, values = self._gather("keys", held), self._gather("values", held)
        attend = self._fused if self.plan.attention == "fused" else self._plain
        attended = attend(queries, keys, values, held["positions"], window)
        return compute("bhgtd->bthgd", lambda x: x, attended).reshape(tokens, shard.heads * size)

    def _heads(self, x: ColumnSlice, heads: int) -> Tensor:
        size = self._head_size
        return x.tensor.columns(x.start, heads * size).reshape(x.tensor.shape[0], heads, size)

    def _rotated(self, x: ColumnSlice, heads: int, held: Tensors, norm: str) -> Tensor:
        tokens, size, half = x.tensor.shape[0], self._head_size, self._head_size // 2
        vectors = self._heads(x, heads)
        if norm in held:
            vectors = rms_norm(vectors.reshape(tokens * heads, size), held[norm], self.plan.weights.model.norm_epsilon)
        halves, rotation = vectors.reshape(tokens, heads, 2, half), held["rotation"]

        def rotate(token: Value, head: Value, side: Value, feature: Value) -> Value:
            own, other = halves[token, head, side, feature], halves[token, head, 1 - side, feature]
            cos, sin = rotation[token, feature], rotation[token, feature + half]
            return own * cos + select(side.equals(0), -other, other) * sin

        return tabulate(halves.shape, rotate).reshape(tokens, heads, size)

    def _store(self, plane: str, new: Tensor, held: Tensors) -> None:
        element = held[plane].element
        if not element.is_float:
            scales = compute(
                "mhd->mh", lambda top, x: maximum(top, absolute(x) / 127), new, initial=constant(1e-30, F32)
            )
            new = compute("mhd,mh->mhd", lambda x, scale: round_even(x / scale).to(element), new, scales)
            held[f"{plane}_scales"] = scatter_rows(held[f"{plane}_scales"], held["slots"], scales)
        held[plane] = scatter_rows(held[plane], held["slots"], new.to(element))

    def _gather(self, plane: str, held: Tensors) -> Tensor:
        (batch, pages), page_size = held["pages"].shape, self.plan.page_size
        heads, size = self.plan.weights.sharding.kv_heads, self._head_size

        def cached(sequence: Value, head: Value, page: Value, offset: Value, feature: Value) -> Value:
            slot = held["pages"][sequence, page].to(INDEX) * page_size + offset
            value = held[plane][slot, head, feature]
            if scales := held.get(f"{plane}_scales"):
                value = value.to(F32) * scales[slot, head]
            return value.to(self._operand)

        return tabulate((batch, heads, pages, page_size, size), cached).reshape(batch, heads, pages * page_size, size)

    def _fused(self, queries: Tensor, keys: Tensor, values: Tensor, positions: Tensor, window: int | None) -> Tensor:
        shape = (*positions.shape, keys.shape[2])
        visible = tabulate(shape, lambda b, t, c: is_visible(c, positions[b, t], window))
        return attention("bhgtedc", "bhgtd,bhcd,bhce,btc->bhgte", self._head_size**-0.5, queries, keys, values, visible)

    def _plain(self, queries: Tensor, keys: Tensor, values: Tensor, positions: Tensor, window: int | None) -> Tensor:
        (batch, heads, group, length, size), context = queries.shape, keys.shape[2]
        pairs, rows = batch * heads, group * length
        products = contract("prd,pcd->prc", queries.reshape(pairs, rows, size), keys.reshape(pairs, context, size))
        row_positions = tabulate((batch, heads, group, length), lambda b, _h, _g, t: positions[b, t])

        def masked(product: Value, at: Value) -> Value:
            return select(is_visible(position(2), at, window), product * self._head_size**-0.5, HIDDEN_SCORE)

        scores = compute("prc,pr->prc", masked, products, row_positions.reshape(pairs, rows))
        top = compute("prc->pr", maximum, scores, initial=constant(HIDDEN_SCORE, F32))
        weights = compute("prc,pr->prc", lambda score, best: exp(score - best), scores, top)
        totals = compute("prc->pr", lambda total, weight: total + weight, weights, initial=constant(0, F32))
        shares = compute("prc,pr->prc", lambda weight, total: (weight / total).to(self._operand), weights, totals)
        return contract("prc,pcd->prd", shares, values.reshape(pairs, context, size)).reshape(*queries.shape)


def is_visible(key_position: Value, query_position: Value, window: int | None) -> Value:
    key = key_position.to(I32)
    causal = key <= query_position
    return causal & (query_position - window < key) if window else causal
