"""Whole-tensor operations, for which the compiler generates the loops.

Index patterns read as in `numpy.einsum`: "mk,nk->mn".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from compile_backends.iree.mlir.text import assign, assign_many, fresh_name, region, write
from compile_backends.iree.mlir.values import F32, INDEX, Index, Type, Value, as_index, constant, emit


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int | None, ...]  # None marks a size that is known only at run time
    element: Type

    def __str__(self) -> str:
        return f"tensor<{''.join(f'{size}x' if size else '?x' for size in self.shape)}{self.element}>"


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[Index, ...]
    element: Type

    @staticmethod
    def named(name: str, type_: TensorType) -> Tensor:
        """Wraps an argument or a result as a tensor, and queries its dynamic sizes."""
        shape = tuple(
            size or emit(f"tensor.dim {name}, {as_index(axis)} : {type_}", INDEX)
            for axis, size in enumerate(type_.shape)
        )
        return Tensor(name, shape, type_.element)

    @staticmethod
    def planned(shape: Sequence[Index], element: Type) -> Tensor:
        """Reserves a name and a type for the result of an operation that is about to be written."""
        return Tensor(fresh_name(), tuple(shape), element)

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> TensorType:
        return TensorType(tuple(size if isinstance(size, int) else None for size in self.shape), self.element)

    @property
    def dynamic_sizes(self) -> list[Value]:
        return [size for size in self.shape if isinstance(size, Value)]

    @property
    def sized_type(self) -> str:
        """The type as IREE's flow dialect spells it."""
        sizes = ", ".join(map(str, self.dynamic_sizes))
        return f"{self.type}{{{sizes}}}" if sizes else str(self.type)

    @property
    def width(self) -> int:
        """The size of the last dimension, which is always known at compile time."""
        size = self.shape[-1]
        assert isinstance(size, int)
        return size

    def __getitem__(self, position: Index | tuple[Index, ...]) -> Value:
        indices = position if isinstance(position, tuple) else (position,)
        place = ", ".join(str(as_index(index)) for index in indices)
        return emit(f"tensor.extract {self}[{place}] : {self.type}", self.element)

    def __add__(self, other: Tensor) -> Tensor:
        if not isinstance(other, Tensor):
            return NotImplemented
        return pointwise(lambda a, b: a + b, self, other)

    def to(self, element: Type) -> Tensor:
        return self if element == self.element else pointwise(lambda x: x.to(element), self)

    def reshape(self, *shape: Index) -> Tensor:
        """Reshapes without moving data. The compiler does not fuse operations across a reshape."""
        result = Tensor.planned(shape, self.element)
        write(f"{result} = flow.tensor.reshape {self} : {self.sized_type} -> {result.sized_type}")
        return result

    def bits_as(self, element: Type, *shape: Index) -> Tensor:
        """Reinterprets the bytes, without moving them. Elements of less than a byte start at its low bits."""
        result = Tensor.planned(shape, element)
        write(f"{result} = flow.tensor.bitcast {self} : {self.sized_type} -> {result.sized_type}")
        return result

    def part(self, *ranges: range | int | None) -> Tensor:
        """Slices each axis: None keeps all of it, and a number picks one place and drops the axis."""
        starts = [at.start if isinstance(at, range) else at or 0 for at in ranges]
        sizes = [
            len(at) if isinstance(at, range) else size if at is None else 1
            for at, size in zip(ranges, self.shape, strict=True)
        ]
        result = Tensor.planned(
            [n for n, at in zip(sizes, ranges, strict=True) if not isinstance(at, int)], self.element
        )
        window = f"{starts} [{', '.join(map(str, sizes))}] {[1] * len(ranges)}"
        write(f"{result} = tensor.extract_slice {self}{window} : {self.type} to {result.type}")
        return result

    def columns(self, start: int, count: int) -> Tensor:
        return self if count == self.width else self.part(None, range(start, start + count))

    def finished_on(self, device: int) -> Tensor:
        """Ends the device's batch of work here, so that it does not wait for what the later operations need."""
        return replace(self, name=assign(f"flow.tensor.barrier {self} : {self.sized_type} on {device_promise(device)}"))

    def moved(self, source: int, device: int) -> Tensor:
        if source == device:
            return self
        moved = assign(f"flow.tensor.transfer {self} : {self.sized_type} to {device_promise(device)}")
        return replace(self, name=moved)


def device_promise(device: int) -> str:
    return f"#hal.device.promise<@{device_name(device)}>"


def device_name(device: int) -> str:
    return f"d{device}"


def empty(shape: Sequence[Index], element: Type) -> Tensor:
    result = Tensor.planned(shape, element)
    write(f"{result} = tensor.empty({', '.join(map(str, result.dynamic_sizes))}) : {result.type}")
    return result


def full(shape: Sequence[Index], value: Value) -> Tensor:
    output = empty(shape, value.type)
    filled = assign(f"linalg.fill ins({value} : {value.type}) outs({output} : {output.type}) -> {output.type}")
    return replace(output, name=filled)


def side_by_side(parts: Sequence[Tensor], width: int) -> Tensor:
    """Joins these matrices side by side, and keeps the first `width` columns."""
    if len(parts) == 1:
        return parts[0].columns(0, width)
    rows = parts[0].shape[0]
    joined = empty((rows, width), parts[0].element)
    for start, part in zip(range(0, width, parts[0].width), parts, strict=False):
        kept = part.columns(0, min(part.width, width - start))
        window = f"[0, {start}] [{rows}, {kept.width}] [1, 1]"
        name = assign(f"tensor.insert_slice {kept} into {joined}{window} : {kept.type} into {joined.type}")
        joined = replace(joined, name=name)
    return joined


def distinct_zeros(rows: Value, shape: Sequence[int], element: Type) -> Tensor:
    """Returns zeros that share no storage with an equal tensor, so that they can be updated in place."""
    opaque_rows = emit(f"util.optimization_barrier {rows} : index", INDEX)
    result = Tensor.planned((opaque_rows, *shape), element)
    write(f"{result} = flow.tensor.splat {constant(0, element)} : {result.sized_type}")
    return result


def indexing_maps(axes: str, patterns: Sequence[str]) -> str:
    return ", ".join(f"affine_map<({', '.join(axes)}) -> ({', '.join(pattern)})>" for pattern in patterns)


def listed(tensors: Sequence[Tensor | Value]) -> str:
    return f"{', '.join(map(str, tensors))} : {', '.join(str(tensor.type) for tensor in tensors)}"


def _generic(
    sources: Sequence[str],
    target: str,
    operands: Sequence[Tensor],
    shape: Sequence[Index],
    body: Callable[..., Value],
    initial: Value | None = None,
) -> Tensor:
    reduced = "".join(dict.fromkeys(axis for axis in "".join(sources) if axis not in target))
    arguments = [Value.argument(operand.element) for operand in operands]
    so_far = fresh_name()
    with region() as block:
        result = body(Value(so_far, initial.type), *arguments) if initial else body(*arguments)
        write(f"linalg.yield {result} : {result.type}")
    header = [f"{value}: {value.type}" for value in [*arguments, Value(so_far, result.type)]]
    block.lines.insert(0, f"^bb0({', '.join(header)}):")
    output = full(shape, initial) if initial else empty(shape, result.type)
    iterators = ", ".join(['"parallel"'] * len(target) + ['"reduction"'] * len(reduced))
    maps = indexing_maps(target + reduced, [*sources, target])
    inputs = f"ins({listed(operands)}) " if operands else ""
    traits = f"{{indexing_maps = [{maps}], iterator_types = [{iterators}]}}"
    name = assign(f"linalg.generic {traits} {inputs}outs({listed([output])}) {block} -> {output.type}")
    return replace(output, name=name)


def compute(
    pattern: str, body: Callable[..., Value], *operands: Tensor, initial: Value | None = None, **sizes: Index
) -> Tensor:
    """Applies `body` to elements. A reduction starts from `initial`, and `body` gets the result so far first.

    `sizes` gives the length of each axis that only the result has.
    """
    inputs, target = pattern.split("->")
    sources = inputs.split(",")
    for source, operand in zip(sources, operands, strict=True):
        sizes = dict(zip(source, operand.shape, strict=True)) | sizes
    return _generic(sources, target, operands, [sizes[axis] for axis in target], body, initial)


_AXES = "abcdef"


def pointwise(body: Callable[..., Value], *operands: Tensor) -> Tensor:
    axes = _AXES[: len(operands[0].shape)]
    return compute(f"{','.join([axes] * len(operands))}->{axes}", body, *operands)


def contract(pattern: str, left: Tensor, right: Tensor) -> Tensor:
    """Contracts the operands as a sum of products, accumulated in fp32."""
    return compute(pattern, lambda total, a, b: total + a.to(F32) * b.to(F32), left, right, initial=constant(0, F32))


def position(axis: int) -> Value:
    """Returns the current element's index along this axis. It is valid only inside an operation's body."""
    return emit(f"linalg.index {axis} : index", INDEX)


def tabulate(shape: Sequence[Index], body: Callable[..., Value]) -> Tensor:
    """Builds the tensor whose element at (i, j, …) is `body(i, j, …)`."""
    return _generic([], _AXES[: len(shape)], [], shape, lambda: body(*map(position, range(len(shape)))))


def scatter_rows(destination: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """Does `destination[rows] = updates` in place. If a row repeats, any of its updates may be kept."""
    element = destination.element
    body = f"{{\n^bb0(%new: {element}, %old: {element}):\n  iree_linalg_ext.yield %new : {element}\n}}"
    name = assign(
        "iree_linalg_ext.scatter dimension_map = [0] unique_indices(true) "
        f"ins({listed([updates, rows])}) outs({listed([destination])}) {body} -> {destination.type}"
    )
    return replace(destination, name=name)


def whole_numbers(numbers: Sequence[int], element: Type) -> Tensor:
    result = Tensor.planned((len(numbers),), element)
    write(f"{result} = arith.constant dense<{list(numbers)}> : {result.type}")
    return result


def one_dispatch(body: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """Compiles the operations of `body` as one kernel, so that only its results are ever stored."""
    with region() as block:
        results = body()
        write(f"flow.return {listed(results)}")
    types = ", ".join(result.sized_type for result in results)
    names = assign_many(f"flow.dispatch.region -> ({types}) {block}", len(results))
    return [replace(result, name=name) for result, name in zip(results, names, strict=True)]


def gather_rows(source: Tensor, rows: Tensor) -> Tensor:
    """Returns `source[rows]`, for `rows` of any shape."""
    output = empty((*rows.shape, *source.shape[1:]), source.element)
    operands = f"ins({listed([source, rows])}) outs({listed([output])})"
    return replace(output, name=assign(f"iree_linalg_ext.gather dimension_map = [0] {operands} -> {output.type}"))


# IREE's attention operations, which never store the scores. The operands are the queries, the keys, the values and the
# mask. A pattern names their axes as in `numpy.einsum`, and `loops` lists all the axes, outermost first. The result has
# the queries' shape, and is fp32.

_LOWEST = -1e30  # finite, so that a row whose keys are all hidden gives zeros and not NaN


def attention(loops: str, pattern: str, scale: float, *operands: Tensor) -> Tensor:
    queries, keys, values, visible = operands
    factor, output = constant(scale, queries.element), empty(queries.shape, F32)
    return _write("attention", loops, _axes(pattern), [queries, keys, values, factor, visible], [output])[0]


def partial_attention(loops: str, pattern: str, scale: float, *operands: Tensor) -> list[Tensor]:
    """Returns the sum of `weight * value`, the top score, and the sum of the weights, each `2 ** (score - top)`."""
    queries, keys, values, visible = operands
    axes, rows = _axes(pattern), queries.shape[:-1]
    outputs = [full(shape, constant(start, F32)) for shape, start in ((queries.shape, 0), (rows, _LOWEST), (rows, 0))]
    inputs: list[Tensor | Value] = [queries, keys, values, constant(scale, queries.element), visible]
    return _write("online_attention", loops, [*axes, axes[-1][:-1], axes[-1][:-1]], inputs, outputs)


def _axes(pattern: str) -> list[str]:
    queries, keys, values, mask, result = pattern.replace("->", ",").split(",")
    return [queries, keys, values, "", mask, result]


def _write(
    operation: str, loops: str, axes: Sequence[str], inputs: Sequence[Tensor | Value], outputs: Sequence[Tensor]
) -> list[Tensor]:
    body = "{\n^bb0(%score: f32):\n  iree_linalg_ext.yield %score : f32\n}"
    names = assign_many(
        f"iree_linalg_ext.{operation} <{{indexing_maps = [{indexing_maps(loops, axes)}]}}> "
        f"ins({listed(inputs)}) outs({listed(outputs)}) {body} -> {', '.join(str(t.type) for t in outputs)}",
        len(outputs),
    )
    return [replace(output, name=name) for output, name in zip(outputs, names, strict=True)]
