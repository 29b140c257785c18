"""Finds the host's NeuronCores. As a program, it prints the usable ones, or why there are none."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VISIBLE = "NEURON_RT_VISIBLE_CORES"
_LISTING_SECONDS = 60
_PRODUCT_NAME = Path("/sys/devices/virtual/dmi/id/product_name")

_TOOLS = "/opt/aws/neuron/bin"


@dataclass(frozen=True)
class Core:
    number: int  # the core's number in the runtime
    chip: int
    place: int  # the core's position on its chip
    on_chip: int  # how many cores the chip has


def as_range(numbers: Sequence[int]) -> str:
    """Writes cores as a range. optimum-neuron would read Ray's comma-separated list as a single core."""
    return f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])


def listed(text: str) -> set[int]:
    """The cores in a list such as 0-3,8."""
    spans = [part.split("-") for part in text.split(",") if part.strip()]
    return {number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)}


def visible_cores() -> list[Core]:
    """The longest run of consecutive cores that the environment allows. A process can use only consecutive cores."""
    listing = subprocess.run(
        ["neuron-ls", "--json-output"], capture_output=True, text=True, timeout=_LISTING_SECONDS, check=True
    )
    chips = [(chip["neuron_device"], chip["nc_count"]) for chip in json.loads(listing.stdout) or ()]
    places = [(chip, place, count) for chip, count in sorted(chips) for place in range(count)]
    allowed = listed(os.environ.get(VISIBLE, ""))
    cores = (Core(number, *place) for number, place in enumerate(places))
    rows = itertools.groupby(cores, lambda core: not allowed or core.number in allowed)
    return max((list(row) for is_allowed, row in rows if is_allowed), key=len, default=[])


def _instance_family() -> str:
    """The EC2 family, such as inf2. Nothing else tells inf2 from trn1, since they run the same graphs."""
    with contextlib.suppress(OSError):
        if found := re.match(r"(?:inf|trn)\d+", _PRODUCT_NAME.read_text()):
            return found[0]
    return ""


def describe() -> dict[str, Any]:
    find_programs()
    try:
        cores = visible_cores()
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError) as error:
        cause = (str(getattr(error, "stderr", None) or "").strip() or str(error)).splitlines()[-1]
        return {"cores": [], "family": "", "problem": cause}
    within = f" within {VISIBLE}={os.environ[VISIBLE]}" if os.environ.get(VISIBLE) else ""
    problem = None if cores else f"neuron-ls lists none{within}"
    return {"cores": [core.number for core in cores], "family": _instance_family() if cores else "", "problem": problem}


def find_programs() -> None:
    """Puts this interpreter's folder on the PATH.

    The SDK starts programs by name, and its environment is not active.
    """
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath), _TOOLS])


if __name__ == "__main__":
    print(json.dumps(describe()))
