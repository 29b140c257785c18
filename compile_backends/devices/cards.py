"""Finds the attached cards that can be the study's device."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compile_backends.devices import gaudi
from compile_backends.devices.visibility import attached_ids
from search_spaces.common.host import processor_name
from search_spaces.devices import Device

Ask = Callable[..., Any]  # runs one of our modules, with these arguments, under the interpreter that has the vendor's
_LISTERS = "compile_backends.runtime.cards"
_LEAST_MEMORY = 0.9  # the share of the catalog's memory that a card must report; drivers report a little less


@dataclass(frozen=True)
class Cards:
    target: str
    ids: list[str]
    missing: str | None = None  # why there are none
    name: str = ""  # as their driver gives it


def attached_cards(device: Device, python: str, ask: Ask, advice: str) -> Cards:
    if device.is_cpu:
        return Cards(processor_name(), ["0"])
    if device.family == "gaudi":
        return Cards(device.name, *gaudi.find(device))
    if device.family == "neuron":
        found = ask(f"{_LISTERS}.neuron")
        if found["family"] not in ("", device.architecture):
            return _accelerators(device, [], f"this instance has {found['family']}")
        return _accelerators(device, found["cores"], found["problem"])
    if device.family == "qaic":
        found = ask(f"{_LISTERS}.qaic", str(device.cores or 0))
        return _accelerators(device, found["socs"], found["problem"])
    return _gpus(device, python, ask, advice)


def _accelerators(device: Device, ids: list[int], problem: str | None) -> Cards:
    missing = problem and f"there is no usable {device.name} here: {problem}"
    return Cards(device.architecture, list(map(str, ids)), missing)


def _gpus(device: Device, python: str, ask: Ask, advice: str) -> Cards:
    kind = "xpu" if device.family == "arc" else "cuda"
    cards = ask(f"{_LISTERS}.gpus", kind)
    by_id = dict(zip(attached_ids(device.family, len(cards)), cards, strict=False))
    large = [name for name, card in by_id.items() if card["memory_bytes"] >= _LEAST_MEMORY * device.memory_bytes]
    # Integrated graphics count as an xpu too, and may report the host's RAM as their memory.
    usable = [name for name in large if _is_named(device, by_id[name]["name"])] or large
    if usable:
        return Cards(device.name, usable, name=", ".join(sorted({by_id[each]["name"] for each in usable})))
    others = ", ".join(f"{card['name']} with {card['memory_bytes'] >> 20} MiB" for card in cards)
    cause = f"only {others}; give that as the device" if cards else f"no {kind} device; {advice}"
    return Cards(device.name, [], f"there is no {device.name}: PyTorch under {python} finds {cause}")


def _is_named(device: Device, card: str) -> bool:
    model = re.search(r"[a-z]*\d+[a-z]*", device.name)
    return bool(model and model[0] in re.findall(r"[a-z\d]+", card.lower()))
