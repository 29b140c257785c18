"""The most memory seen in use on a GPU. IREE's own statistics leave out weights and temporaries."""

import ctypes
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.02


class GpuPeak:
    """Polls the vendor's driver, and so can miss a brief spike. `bytes` is None if the driver does not answer."""

    def __init__(self, driver: str, devices: int) -> None:
        self.bytes: int | None = None
        threading.Thread(target=self._watch, args=(driver, devices), daemon=True).start()

    def _watch(self, driver: str, devices: int) -> None:
        try:
            gauges = [(_hip_gauge if driver == "hip" else _cuda_gauge)(device) for device in range(devices)]
        except OSError:
            return
        while used := max(gauge() for gauge in gauges):
            self.bytes = max(self.bytes or 0, used)
            time.sleep(_POLL_SECONDS)


def _hip_gauge(device: int) -> Callable[[], int]:
    hip = ctypes.CDLL("libamdhip64.so")
    return lambda: 0 if hip.hipSetDevice(device) else _in_use(hip.hipMemGetInfo)


def _cuda_gauge(device: int) -> Callable[[], int]:
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):  # the context that IREE uses
        raise OSError("no CUDA context")
    return lambda: 0 if cuda.cuCtxSetCurrent(context) else _in_use(cuda.cuMemGetInfo_v2)


def _in_use(query: Callable[..., int]) -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    return 0 if query(ctypes.byref(free), ctypes.byref(total)) else total.value - free.value
