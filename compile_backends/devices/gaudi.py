"""The Gaudi cards of this machine, as `hl-smi` lists them."""

import os
import subprocess

from search_spaces.devices import Device

VISIBLE_MODULES = "HABANA_VISIBLE_MODULES"
WITHOUT_ID = "any-"  # starts our name for a card that has no module id
_QUERY = ("hl-smi", "-Q", "index,module_id,name", "-f", "csv,noheader")
_ANSWER_SECONDS = 60
# A card is the device of the first prefix that its name starts with.
_DEVICES = {"HL-225D": "gaudi2d", "HL-22": "gaudi2", "HL-3": "gaudi3", "HL-20": "first-generation Gaudi"}


def find(device: Device) -> tuple[list[str], str | None]:
    """The module ids of the cards that are this device, or why there are none. A module id is not the card's index."""
    try:
        listing = subprocess.run(_QUERY, capture_output=True, text=True, timeout=_ANSWER_SECONDS, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        said = f"{getattr(error, 'stderr', '') or ''}{getattr(error, 'stdout', '') or ''}".strip() or str(error)
        return [], f"hl-smi finds no {device.name} ({said.splitlines()[-1]}); install Intel Gaudi's driver and tools"
    rows = [[cell.strip() for cell in line.split(",")] for line in listing.splitlines() if line.count(",") == 2]
    # Cards in a virtual machine may have no module id.
    kinds = {module if module.isdecimal() else f"{WITHOUT_ID}{index}": _kind(name) for index, module, name in rows}
    if visible := os.environ.get(VISIBLE_MODULES):
        kinds = {module: kind for module, kind in kinds.items() if module in visible.replace(" ", "").split(",")}
    is_known = device.name in _DEVICES.values()
    if ids := sorted(module for module, kind in kinds.items() if not is_known or kind in (device.name, None)):
        return ids, None
    if kinds:
        return [], f"the cards here are {next(iter(kinds.values()))}, not {device.name}; give that as the device"
    return [], f"hl-smi lists no card{f' among {VISIBLE_MODULES}={visible}' if visible else ''}"


def _kind(name: str) -> str | None:
    return next((kind for start, kind in _DEVICES.items() if name.upper().startswith(start)), None)
