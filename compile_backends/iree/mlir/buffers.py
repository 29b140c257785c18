"""Flat buffers that a kernel loads from and stores to. Offsets count elements, not bytes."""

from __future__ import annotations

from dataclasses import dataclass

from compile_backends.iree.mlir.text import assign, write
from compile_backends.iree.mlir.values import Index, Type, Value, as_index, constant, emit


@dataclass(frozen=True)
class Buffer:
    name: str
    type: str
    element: Type

    @staticmethod
    def on_stack(size: int, element: Type) -> Buffer:
        type_ = f"memref<{size}x{element}>"
        return Buffer(assign(f"memref.alloca() alignment = 64 : {type_}"), type_, element)

    @staticmethod
    def bound_to(binding: str, size: Index, element: Type) -> Buffer:
        type_ = f"memref<?x{element}, strided<[1], offset: ?>>"
        view = f"stream.binding.subspan {binding}[{as_index(0)}] : !stream.binding -> {type_}{{{as_index(size)}}}"
        return Buffer(assign(view), type_, element)

    def _at(self, offset: Index) -> str:
        return f"{self.name}[{as_index(offset)}]"

    def __getitem__(self, offset: Index) -> Value:
        return emit(f"memref.load {self._at(offset)} : {self.type}", self.element)

    def load(self, offset: Index, lanes: int, mask: Value | None = None) -> Value:
        vector, at = self.element.times(lanes), self._at(offset)
        if mask is None:
            return emit(f"vector.load {at} : {self.type}, {vector}", vector)
        zeros = constant(0, vector)
        return emit(
            f"vector.maskedload {at}, {mask}, {zeros} : {self.type}, {mask.type}, {vector} into {vector}", vector
        )

    def store(self, offset: Index, value: Value, mask: Value | None = None) -> None:
        at = self._at(offset)
        if mask is not None:
            write(f"vector.maskedstore {at}, {mask}, {value} : {self.type}, {mask.type}, {value.type}")
        elif value.type.lanes:
            write(f"vector.store {value}, {at} : {self.type}, {value.type}")
        else:
            write(f"memref.store {value}, {at} : {self.type}")

    def prefetch(self, offset: Index) -> None:
        """Asks the CPU to fetch this element early. An offset past the end is harmless."""
        write(f"memref.prefetch {self._at(offset)}, read, locality<3>, data : {self.type}")
