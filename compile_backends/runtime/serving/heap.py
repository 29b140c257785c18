"""Returns freed memory to the system, so that a long-lived process holds only what it uses."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def release_free_memory() -> None:
    if _trim:
        _trim(0)
