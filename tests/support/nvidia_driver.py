"""Made-up cards behind NVML's functions."""

import uuid
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml


@dataclass
class NvidiaCard:
    name: str = "NVIDIA H100 80GB HBM3"
    use: dict[int, int | None] = field(default_factory=dict)  # each client's percentage; None if it is idle
    clock: int = 1980
    reasons: int = 0
    uuid: str = field(default_factory=lambda: f"GPU-{uuid.uuid4()}")


def attach(monkeypatch, *cards):
    functions = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda number: cards[number],
        "nvmlDeviceGetHandleByUUID": {card.uuid: card for card in cards}.get,
        "nvmlDeviceGetName": lambda card: card.name,
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [SimpleNamespace(pid=pid) for pid in card.use],
        "nvmlDeviceGetProcessUtilization": _samples,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda card: card.reasons,
        "nvmlDeviceGetClockInfo": lambda card, _: card.clock,
        "nvmlDeviceGetMaxClockInfo": lambda *_: 1980,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)


def _samples(card, since):
    busy = {pid: percent for pid, percent in card.use.items() if percent is not None}
    if not busy:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    return [pynvml.c_nvmlProcessUtilizationSample_t(pid, since + 1, percent) for pid, percent in busy.items()]
