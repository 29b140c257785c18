"""Finds the attached cards that can be the study's device."""

import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compile_backends.devices.visibility import WITHOUT_ID, attached_ids
from search_spaces.devices import Device
from search_spaces.machine import processor_name

Ask = Callable[..., Any]  # runs one of our modules, with these arguments, under the interpreter that has the vendor's
_LISTERS = "compile_backends.runtime.cards"
_LEAST_MEMORY = 0.9  # the share of the catalog's memory that a card must report; drivers report a little less

VISIBLE_MODULES = "HABANA_VISIBLE_MODULES"
_HL_SMI = ("hl-smi", "-Q", "index,module_id,name", "-f", "csv,noheader")
_ANSWER_SECONDS = 60
# A card is the device of the first prefix that its name starts with.
_GAUDI_DEVICES = {"HL-225D": "gaudi2d", "HL-22": "gaudi2", "HL-3": "gaudi3", "HL-20": "first-generation Gaudi"}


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
        return Cards(device.name, *_gaudi_cards(device))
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


def _gaudi_cards(device: Device) -> tuple[list[str], str | None]:
    """The module ids of the cards that are this device, or why there are none. A module id is not the card's index."""
    try:
        listing = subprocess.run(_HL_SMI, capture_output=True, text=True, timeout=_ANSWER_SECONDS, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        said = f"{getattr(error, 'stderr', '') or ''}{getattr(error, 'stdout', '') or ''}".strip() or str(error)
        return [], f"hl-smi finds no {device.name} ({said.splitlines()[-1]}); install Intel Gaudi's driver and tools"
    rows = [[cell.strip() for cell in line.split(",")] for line in listing.splitlines() if line.count(",") == 2]
    # Cards in a virtual machine may have no module id.
    kinds = {
        module if module.isdecimal() else f"{WITHOUT_ID}{index}": _gaudi_kind(name) for index, module, name in rows
    }
    if visible := os.environ.get(VISIBLE_MODULES):
        kinds = {module: kind for module, kind in kinds.items() if module in visible.replace(" ", "").split(",")}
    is_known = device.name in _GAUDI_DEVICES.values()
    if ids := sorted(module for module, kind in kinds.items() if not is_known or kind in (device.name, None)):
        return ids, None
    if kinds:
        return [], f"the cards here are {next(iter(kinds.values()))}, not {device.name}; give that as the device"
    return [], f"hl-smi lists no card{f' among {VISIBLE_MODULES}={visible}' if visible else ''}"


def _gaudi_kind(name: str) -> str | None:
    return next((kind for start, kind in _GAUDI_DEVICES.items() if name.upper().startswith(start)), None)
