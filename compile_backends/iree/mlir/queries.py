"""What a CPU kernel can learn from the runtime about how it is run."""

from compile_backends.iree.mlir.text import assign, assign_many
from compile_backends.iree.mlir.values import I32, INDEX, Value, as_index, emit


def thread_count() -> Value:
    """For a kernel's `grid`: the runtime's worker threads. One module can thus suit any `num_cores`."""
    device = assign(f"hal.devices.get {as_index(0)} : !hal.device")
    query = f'hal.device.query<{device} : !hal.device> key("hal.dispatch" :: "concurrency") : i1, i32 = 1 : i32'
    return Value(assign_many(query, 2)[1], I32).to(INDEX)


def workgroup_count(axis: int) -> Value:
    """For a kernel's `run`: the size of its grid."""
    return emit(f"stream.dispatch.workgroup.count[{axis}] : index", INDEX)
