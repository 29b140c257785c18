"""Writes and reads a GPU's KV cache. Its planes are laid out as [page, head, slot, feature]."""

from collections.abc import Callable
from dataclasses import dataclass

from compile_backends.iree.kernels.gpu.bytes import from_byte, to_bytes
from compile_backends.iree.mlir.module import Tensors
from compile_backends.iree.mlir.tensors import (
    Tensor,
    compute,
    gather_rows,
    one_dispatch,
    scatter_rows,
    tabulate,
)
from compile_backends.iree.mlir.values import INDEX, TYPES, Value
from compile_backends.iree.model.plan import ModulePlan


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
