"""Tells whether the GPU in this machine is another model than the one that a study is for."""

import re

from compile_backends.base.interface import Toolchain
from compile_backends.devices import nvidia
from search_spaces.devices import Device, catalog

_GPU_FAMILIES = ("nvidia", "amd", "arc")  # the backends of the other families check their own hardware
_MODEL_NUMBER = re.compile(r"\b((?:g[bh]|mi|[abhlptv])\d+|\d{4}\b)([a-z]*)")  # H100, MI300X, 4090
_MEMORY = re.compile(r"(\d+) ?gb")
# A suffix is usually a spelling (MI355 for MI355X, A100D for a virtual A100), but these are products of their own.
_DISTINCT_PRODUCTS = ({"a10", "a10g"}, {"l40", "l40s"}, {"mi300a", "mi300x"})


def other_gpu(device: Device, toolchain: Toolchain) -> str | None:
    """The driver's name for the attached GPUs, if none of them can be `device`."""
    if device.family not in _GPU_FAMILIES or device.name not in (known.name for known in catalog()):
        return None
    names = toolchain.device_name or (", ".join(sorted(nvidia.card_names())) if device.family == "nvidia" else "")
    return None if any(_may_be(device.name, name.lower()) for name in names.split(", ")) else names


def _may_be(wanted: str, attached: str) -> bool:
    """A name without a model number, such as "AMD Radeon Graphics", may be any card."""
    sizes, wanted_size = _MEMORY.findall(attached), _MEMORY.search(wanted)
    if sizes and wanted_size and wanted_size[1] not in sizes:
        return False
    models, model = _MODEL_NUMBER.findall(attached), _MODEL_NUMBER.search(wanted)
    if not models or not model:
        return True
    return any(stem == model[1] and {stem + suffix, model[0]} not in _DISTINCT_PRODUCTS for stem, suffix in models)
