"""A compiled module, loaded on its devices with its weights."""

import contextlib
import math
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import iree.runtime as rt
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from compile_backends.harness import resident_peak_bytes
from compile_backends.iree.runtime.devices import GpuPeak, open_devices
from compile_backends.iree.runtime.settings import IreeSettings

OnDevice: TypeAlias = rt.HalBufferView
_FLOAT_32 = int(rt.HalElementType.FLOAT_32)


class Timeline:
    def __init__(self, device: rt.HalDevice) -> None:
        self._device, self._semaphore, self._queued = device, device.create_semaphore(0), 0
        self._staging: rt.HalBuffer | None = None  # it is kept, because freeing pinned memory waits for the GPU

    def next_fences(self) -> tuple[rt.HalFence, rt.HalFence]:
        """Returns the fence that the next piece of work waits for, and the one that it must signal."""
        self._queued += 1
        return self._fence(self._queued - 1), self._fence(self._queued)

    def wait(self) -> None:
        self._fence(self._queued).wait()

    def download(self, tensor: rt.HalBufferView, rows: int) -> Callable[[], NDArray[Any]]:
        """Queues a copy of the first rows. The result waits for it, and must be called before the next download."""
        is_bf16 = tensor.element_type == rt.HalElementType.BFLOAT_16  # IREE does not map bf16 to numpy
        dtype = np.dtype(ml_dtypes.bfloat16 if is_bf16 else rt.HalElementType.map_to_dtype(tensor.element_type))
        shape = (rows, *tensor.shape[1:])
        size = math.prod(shape) * dtype.itemsize
        if self._staging is None or self._staging.byte_length() < size:
            self._staging = self._device.allocator.allocate_buffer(
                memory_type=rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE,
                allowed_usage=rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED,
                allocation_size=size,
            )
        staging, commands = self._staging, rt.HalCommandBuffer(self._device)
        commands.copy(tensor.get_buffer(), staging, length=size, end=True)
        ready, copied = self.next_fences()
        self._device.queue_execute(commands, ready, copied)

        def finish() -> NDArray[Any]:
            copied.wait()
            copy: NDArray[Any] = np.array(staging.map().asarray([size], np.dtype(np.uint8)))
            array: NDArray[Any] = copy.view(dtype).reshape(shape)
            return array

        return finish

    def _fence(self, value: int) -> rt.HalFence:
        return rt.HalFence.create_at(self._semaphore, value)


class CompiledModel:
    def __init__(self, module: Path, weights: Path, settings: IreeSettings) -> None:
        rt.flags.parse_flags(*settings.runtime_flags)
        self._on_cpu = on_cpu = settings.driver == "local-task"
        devices = open_devices(settings.driver, settings.devices, settings.allocator)
        self._gpu_peak = None if on_cpu else GpuPeak(settings.driver, settings.devices)
        instance, index = rt.VmInstance(), rt.ParameterIndex()
        if on_cpu:
            index.load_from_file_handle(rt.FileHandle.wrap_memory(_read_into_memory(weights)), "irpa")
        else:
            index.load(str(weights))
        parameters = rt.create_io_parameters_module(instance, index.create_provider(scope="model"))
        self._devices, self._device = devices, devices[0]
        self._module = rt.VmModule.mmap(instance, str(module))
        hal = rt.create_hal_module(instance, devices=devices)
        self._context = rt.VmContext(instance, [parameters, hal, self._module])
        # A GPU's module takes one table and returns at once. A CPU's takes five inputs and finishes first.
        self.takes_table = self._module.lookup_function("next_table") is not None
        self._timeline = Timeline(self._device) if self.takes_table else None

    def call(self, name: str, *arguments: NDArray[Any] | OnDevice | int) -> OnDevice:
        return self._invoke(name, *arguments).get_as_object(0, rt.HalBufferView)

    def allocate_cache(self, slots: int) -> None:
        self._invoke("allocate", slots)

    def release_cached_buffers(self) -> None:
        self._wait()
        for device in self._devices:
            device.allocator.trim()

    def peak_bytes(self) -> int | None:
        """Returns the peak memory of the whole process on a CPU, and otherwise that of the fullest GPU."""
        return self._gpu_peak.bytes if self._gpu_peak else resident_peak_bytes()

    def start_download(self, tensor: OnDevice, rows: int) -> Callable[[], NDArray[Any]]:
        assert self._timeline
        return self._timeline.download(tensor, rows)

    def to_host(self, tensor: OnDevice, rows: int | None = None) -> NDArray[Any]:
        """Returns the first rows, or all of them."""
        if self._timeline:
            return self.start_download(tensor, rows or tensor.shape[0])()
        if self._on_cpu:  # its memory is the host's, and `DeviceArray` is slow to find that out
            dtype = np.float32 if tensor.element_type == _FLOAT_32 else np.int32
            mapped: NDArray[Any] = tensor.map().asarray(tensor.shape, np.dtype(dtype))
            return mapped[:rows]
        is_bf16 = tensor.element_type == rt.HalElementType.BFLOAT_16  # IREE cannot hand bf16 to numpy
        view = rt.HalBufferView(tensor.get_buffer(), tensor.shape, rt.HalElementType.INT_16) if is_bf16 else tensor
        array: NDArray[Any] = rt.DeviceArray(self._device, view).to_host()[:rows]
        return array.view(ml_dtypes.bfloat16) if is_bf16 else array

    def to_device(self, array: NDArray[Any]) -> OnDevice:
        self._wait()  # otherwise all the chunks of a prompt could be queued, each holding its buffers
        view = self._device.allocator.allocate_buffer_copy(
            memory_type=rt.MemoryType.DEVICE_LOCAL,
            allowed_usage=rt.BufferUsage.DEFAULT,
            device=self._device,
            buffer=np.ascontiguousarray(array),
            element_type=rt.HalElementType.FLOAT_32 if array.dtype == np.float32 else rt.HalElementType.INT_32,
        )
        assert isinstance(view, rt.HalBufferView)
        return view

    def _wait(self) -> None:
        if self._timeline:
            self._timeline.wait()

    def _invoke(self, name: str, *arguments: NDArray[Any] | OnDevice | int) -> rt.VmVariantList:
        inputs = rt.VmVariantList(len(arguments))
        for argument in arguments:
            if isinstance(argument, int):
                inputs.push_int(argument)
            else:
                inputs.push_ref((self.to_device(argument) if isinstance(argument, np.ndarray) else argument).ref)
        fences = self._timeline.next_fences() if self._timeline else ()
        for fence in fences:
            inputs.push_ref(fence.ref)
        function, outputs = self._module.lookup_function(name), rt.VmVariantList(1)
        assert function is not None
        try:
            with _waking_in_turn() if self._on_cpu else contextlib.nullcontext():
                self._context.invoke(function, inputs, outputs)
        except Exception as error:
            for fence in fences:  # otherwise the next call would wait for ever
                fence.fail(str(error))
            raise
        return outputs


@contextlib.contextmanager
def _waking_in_turn() -> Iterator[None]:
    """Keeps this thread from displacing the worker that wakes it.

    IREE's wait ends by spinning until that worker lets go of a lock. If Linux gives this thread the worker's core,
    it spins for the rest of a time slice, which can take longer than a decode step.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _read_into_memory(path: Path) -> mmap.mmap:
    """Huge pages speed up streaming the weights, and unlike a mapped file they all count towards the peak."""
    memory = mmap.mmap(-1, path.stat().st_size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    with path.open("rb") as file:
        file.readinto(memory)
    return memory
