"""Loops and branches, written as Python's `for` and `with`, and the counts of threads that a kernel loops over."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from compile_backends.iree.mlir.text import assign, assign_many, region, write
from compile_backends.iree.mlir.values import I32, INDEX, Index, Value, as_index, emit


def loop(start: Index, stop: Index, step: Index = 1, *, carry: list[Value] | None = None) -> Iterator[Value]:
    """Yields the counter once, while the caller writes the body.

    The body updates `carry` in place; after the loop it holds the final values.
    """
    carry = [] if carry is None else carry
    first, last, stride = as_index(start), as_index(stop), as_index(step)
    counter, initial = Value.argument(INDEX), list(carry)
    carry[:] = arguments = [Value.argument(value.type) for value in initial]
    types = _joined([value.type for value in initial])
    with region() as body:
        yield counter
        if carry:
            write(f"scf.yield {_joined(carry)} : {types}")
    pairs = _joined([f"{name} = {value}" for name, value in zip(arguments, initial, strict=True)])
    carried = f"iter_args({pairs}) -> ({types}) " if carry else ""
    results = assign_many(f"scf.for {counter} = {first} to {last} step {stride} {carried}{body}", len(carry))
    carry[:] = [Value(name, value.type) for name, value in zip(results, initial, strict=True)]


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with region() as body:
        yield
    write(f"scf.if {condition} {body}")


def _joined(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def thread_count() -> Value:
    """For a kernel's `grid`: the runtime's worker threads. One module can thus suit any `num_cores`."""
    device = assign(f"hal.devices.get {as_index(0)} : !hal.device")
    query = f'hal.device.query<{device} : !hal.device> key("hal.dispatch" :: "concurrency") : i1, i32 = 1 : i32'
    return Value(assign_many(query, 2)[1], I32).to(INDEX)


def workgroup_count(axis: int) -> Value:
    """For a kernel's `run`: the size of its grid."""
    return emit(f"stream.dispatch.workgroup.count[{axis}] : index", INDEX)
