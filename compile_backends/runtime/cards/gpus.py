"""`gpus xpu|cuda` prints the cards that PyTorch finds, as JSON."""

from __future__ import annotations

import contextlib
import json
import sys
from typing import Any

import torch


def attached(kind: str) -> list[dict[str, Any]]:
    if kind == "xpu":
        with contextlib.suppress(ImportError):  # older PyTorch releases need this extension to reach an Arc
            import intel_extension_for_pytorch  # noqa: F401
    devices = getattr(torch, kind, None)
    count = devices.device_count() if devices and devices.is_available() else 0
    cards = [getattr(torch, kind).get_device_properties(number) for number in range(count)]
    return [
        {"name": card.name, "memory_bytes": card.total_memory, "driver": getattr(card, "driver_version", None)}
        for card in cards
    ]


if __name__ == "__main__":
    print(json.dumps(attached(sys.argv[1])))
