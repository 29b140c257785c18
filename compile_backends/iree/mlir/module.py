"""A module: its parameters, state, functions and kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from compile_backends.iree.mlir.buffers import Buffer
from compile_backends.iree.mlir.tensors import Tensor, TensorType, device_promise
from compile_backends.iree.mlir.text import assign, assign_many, fresh_name, function_body, write
from compile_backends.iree.mlir.values import INDEX, Index, Value, as_index, emit

PARAMETER_SCOPE = "model"
_NO_CODEGEN = "#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>"

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Workgroup:
    """What one workgroup of a kernel sees: its place in the grid, and the operands by name."""

    place: tuple[Value, ...]
    buffers: Mapping[str, Buffer]
    shapes: Mapping[str, tuple[Index, ...]]


class Kernel(Hashable, Protocol):
    """Loops and vectors that are compiled as written. Equal kernels share their code."""

    def grid(self, shapes: Mapping[str, tuple[Index, ...]]) -> tuple[Index, ...]: ...

    def run(self, group: Workgroup) -> None: ...


class Module:
    def __init__(self, *, queued: bool = False) -> None:
        """With `queued`, exported functions also take a fence to wait for and one to signal, and return at once."""
        self._convention = 'attributes {iree.abi.model = "coarse-fences"} ' if queued else ""
        self._definitions: dict[str, str] = {}
        self._kernel_names: dict[Hashable, str] = {}
        self._result_types: dict[str, dict[str, TensorType]] = {}

    def __str__(self) -> str:
        return "\n".join(self._definitions.values()) + "\n"

    def parameter(self, name: str, type_: TensorType, device: int) -> Tensor:
        """Returns a tensor that is loaded from the parameter archive."""
        source = f'#flow.parameter.named<"{PARAMETER_SCOPE}"::"{name}">'
        self._definitions[name] = f"util.global private @{name} {_placed_on(device)} = {source} : {type_}"
        return Tensor.named(assign(f"util.global.load immutable @{name} : {type_}"), type_)

    def load(self, name: str, type_: TensorType) -> Tensor:
        return Tensor.named(assign(f"util.global.load @{name} : {type_}"), type_)

    def store(self, name: str, tensor: Tensor, device: int) -> None:
        """Stores a tensor in a global, which keeps it from one call to the next."""
        self._definitions[name] = f"util.global private mutable @{name} {_placed_on(device)} : {tensor.type}"
        write(f"util.global.store {tensor}, @{name} : {tensor.type}")

    def export(self, name: str, body: Callable[..., Tensor | None], **types: TensorType | None) -> None:
        """Defines a function that the host calls. An argument without a type is a whole number."""
        with function_body() as lines:
            names = {key: fresh_name() for key in types}
            arguments = {
                key: Tensor.named(names[key], type_) if type_ else Value(names[key], INDEX)
                for key, type_ in types.items()
            }
            result = body(**arguments)
            write(f"util.return {result} : {result.type}" if result else "util.return")
        signature = _joined(f"{names[key]}: {_at_boundary(t) if t else INDEX}" for key, t in types.items())
        returns = f"-> ({_at_boundary(result.type)}) " if result else ""
        self._definitions[name] = f"util.func public @{name}({signature}) {returns}{self._convention}{lines}"

    def call(self, name: str, body: Callable[[Tensors], Tensors], arguments: Tensors) -> Tensors:
        """Calls a function that is compiled once, however often it is called. It returns updated arguments."""
        if name not in self._definitions:
            self._define_function(name, body, arguments)
        results = self._result_types[name]
        signature = f"({_joined(t.type for t in arguments.values())}) -> ({_joined(results.values())})"
        names = assign_many(f"util.call @{name}({_joined(arguments.values())}) : {signature}", len(results))
        return {key: replace(arguments[key], name=new) for key, new in zip(results, names, strict=True)}

    def _define_function(self, name: str, body: Callable[[Tensors], Tensors], arguments: Tensors) -> None:
        with function_body() as lines:
            inner = {key: Tensor.named(fresh_name(), tensor.type) for key, tensor in arguments.items()}
            results = body(inner)
            types = {key: tensor.type for key, tensor in results.items()}
            write(f"util.return {_joined(results.values())} : {_joined(types.values())}")
        self._result_types[name] = types
        signature = f"({_joined(f'{t}: {t.type}' for t in inner.values())}) -> ({_joined(types.values())})"
        never_inline = "attributes {inlining_policy = #util.inline.never}"
        self._definitions[name] = f"util.func private @{name}{signature} {never_inline} {lines}"

    def launch(self, kernel: Kernel, reads: Tensors, *, writes: Tensor | None = None, **updates: Tensor) -> Tensors:
        """Runs a kernel. It fills `writes`, under the name "result", and changes `updates` in place."""
        operands = reads | updates
        written = {"result": writes} if writes else {}
        results = {key: replace(tensor, name=fresh_name()) for key, tensor in updates.items()} | written
        tensors = operands | results
        identity = (kernel, tuple((key, tensor.type) for key, tensor in tensors.items()))
        if identity not in self._kernel_names:
            name = self._kernel_names[identity] = f"{type(kernel).__name__}_{len(self._kernel_names)}"
            self._definitions[name] = _executable(name, kernel, {key: t.type for key, t in tensors.items()})
        name = self._kernel_names[identity]
        sizes = [size for tensor in tensors.values() for size in tensor.dynamic_sizes]
        arguments = _joined([*sizes, *operands.values()])
        types = _joined([*(INDEX for _ in sizes), *(tensor.sized_type for tensor in operands.values())])
        outputs = _joined(
            [*(f"{t} as {t.sized_type}" for t in updates.values()), *(t.sized_type for t in written.values())]
        )
        workload = f"[{_joined(sizes)}]" if sizes else ""
        call = f"flow.dispatch @{name}::@{name}{workload}({arguments}) : ({types}) -> ({outputs})"
        write(f"{_joined(results.values())} = {call}")
        return results


def _executable(name: str, kernel: Kernel, types: Mapping[str, TensorType]) -> str:
    with function_body() as counting:
        grid_sizes, shapes = _size_arguments(types)
        grid = kernel.grid(shapes)
        write(f"stream.return {_joined(as_index(n) for n in (*grid, 1, 1)[:3])} : index, index, index")
    with function_body() as body:
        sizes, shapes = _size_arguments(types)
        bindings = {key: fresh_name() for key in types}
        buffers = {key: Buffer.bound_to(bindings[key], product(shapes[key]), t.element) for key, t in types.items()}
        place = tuple(emit(f"stream.dispatch.workgroup.id[{axis}] : index", INDEX) for axis in range(len(grid)))
        kernel.run(Workgroup(place, buffers, shapes))
        write("return")
    arguments = _joined([*sizes, *(f"{binding}: !stream.binding" for binding in bindings.values())])
    export = f"stream.executable.export public @{name} workgroups({_joined(grid_sizes)}) -> (index, index, index)"
    function = f"func.func @{name}({arguments}) attributes {{translation_info = {_NO_CODEGEN}}} {body}"
    return f"stream.executable private @{name} {{\n{export} {counting}\nbuiltin.module {{\n{function}\n}}\n}}"


def _size_arguments(types: Mapping[str, TensorType]) -> tuple[list[str], dict[str, tuple[Index, ...]]]:
    shapes = {key: tuple(size or Value.argument(INDEX) for size in t.shape) for key, t in types.items()}
    return [f"{size}: index" for shape in shapes.values() for size in shape if isinstance(size, Value)], shapes


def product(sizes: Sequence[Index]) -> Index:
    result: Index = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if isinstance(size, Value):
            result = size * result
    return result


def _at_boundary(type_: TensorType) -> str:
    """Pins host calls to device 0. Otherwise the compiler places work elsewhere and copies weights there."""
    return f"{type_} {{iree.abi.affinity = {device_promise(0)}}}"


def _placed_on(device: int) -> str:
    return f"{{stream.affinity = {device_promise(device)}}}"


def _joined(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
