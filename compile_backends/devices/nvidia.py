"""Asks NVIDIA's driver about its cards. Each answer is empty where there is no driver, or it cannot tell."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pynvml

_Answer = TypeVar("_Answer")
_Card = Any  # NVML's handle

_RECENT_SECONDS = 1
# A power cap is not among them: it is the run's own doing, and will hold in production too.
_SLOWDOWN_REASONS = pynvml.nvmlClocksEventReasonHwSlowdown | pynvml.nvmlClocksEventReasonSwThermalSlowdown


def card_names() -> set[str]:
    return set(_ask(pynvml.nvmlDeviceGetName))


def clients(ids: Sequence[str]) -> set[int]:
    """The ids of the processes that compute on these cards, busy or not."""
    return {process.pid for listed in _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, ids) for process in listed}


def use_by_process(ids: Sequence[str]) -> dict[int, float]:
    """The share of the last second in which each process kept a card busy."""
    since_microseconds = int((time.time() - _RECENT_SECONDS) * 1e6)
    cards = _ask(lambda card: pynvml.nvmlDeviceGetProcessUtilization(card, since_microseconds), ids)
    samples = sorted((sample for card in cards for sample in card), key=lambda sample: sample.timeStamp)
    idle = dict.fromkeys(clients(ids), 0.0)  # the driver has no sample of those
    return idle | {sample.pid: sample.smUtil / 100 for sample in samples if sample.pid and sample.smUtil <= 100}


def slowdown(ids: Sequence[str]) -> float | None:
    """The largest share of its clock speed that a card has lost to heat or a hardware fault."""
    return max(_ask(_slowdown, ids), default=None)


def _slowdown(card: _Card) -> float:
    if not pynvml.nvmlDeviceGetCurrentClocksEventReasons(card) & _SLOWDOWN_REASONS:
        return 0
    clock: int = pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM)
    fastest: int = pynvml.nvmlDeviceGetMaxClockInfo(card, pynvml.NVML_CLOCK_SM)
    return 1 - clock / fastest


def _ask(question: Callable[[_Card], _Answer], ids: Sequence[str] = ()) -> list[_Answer]:
    """The answers of the cards that have one. An id is a number or a UUID; without any, every card is asked."""
    answers = []
    with contextlib.suppress(pynvml.NVMLError), contextlib.ExitStack() as session:
        pynvml.nvmlInit()
        session.callback(pynvml.nvmlShutdown)
        for name in ids or map(str, range(pynvml.nvmlDeviceGetCount())):
            with contextlib.suppress(pynvml.NVMLError):
                answers.append(question(_card(name)))
    return answers


def _card(name: str) -> _Card:
    return pynvml.nvmlDeviceGetHandleByIndex(int(name)) if name.isdecimal() else pynvml.nvmlDeviceGetHandleByUUID(name)
