"""Opens IREE's devices."""

from typing import Any

import iree.runtime as rt


def open_devices(driver_name: str, count: int, allocator: str) -> list[rt.HalDevice]:
    driver = rt.get_driver(driver_name)
    allocators: Any = None if allocator == "default" else [allocator]
    if driver_name == "local-task":
        return [driver.create_default_device(allocators) for _ in range(count)]
    return [driver.create_device_by_uri(f"{driver_name}://{n}", allocators) for n in range(count)]


def attached(driver_name: str) -> tuple[int, str]:
    """Returns how many devices the driver finds, and the reason to report if it finds none."""
    try:
        return len(rt.get_driver(driver_name).query_available_devices()), "none is attached"
    except (RuntimeError, ValueError) as error:
        return 0, str(error).splitlines()[0]


def kind_attached(driver_name: str) -> str:
    return ", ".join(sorted({str(device["name"]) for device in rt.get_driver(driver_name).query_available_devices()}))
