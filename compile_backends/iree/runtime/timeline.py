"""Queues a GPU module's calls and downloads one behind another, so that the host waits only for what it reads."""

import math
from collections.abc import Callable
from typing import Any

import iree.runtime as rt
import ml_dtypes
import numpy as np
from numpy.typing import NDArray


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
