"""Finds PyTorch and its libraries under the backend's interpreter, and the cards that it sees."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from compile_backends.base.frameworks.interpreter import ask, package_versions
from compile_backends.base.interface import Subject, Toolchain
from compile_backends.devices.visibility import attached_ids
from search_spaces.common.host import processor_name
from search_spaces.devices import Device

BUILD = "torch build"  # a key in the toolchain's versions, beside the package names
_PACKAGES = ("torch", "transformers", "accelerate", "bitsandbytes", "ipex-llm", "intel-extension-for-pytorch")
_LEAST_MEMORY = 0.9  # the share of the catalog's memory that a card must report; drivers report a little less


@dataclass(frozen=True)
class Family:
    torch_device: str
    needs: str = ""


FAMILIES = {
    "cpu": Family("cpu"),
    "arc": Family("xpu", "PyTorch's xpu build, and Intel's GPU driver"),
    "nvidia": Family("cuda", "a CUDA build of PyTorch, and NVIDIA's driver"),
}


def versions(subject: Subject, required: Collection[str]) -> dict[str, str]:
    if "ipex-llm" in required:
        advice = "install ipex-llm in an environment of its own, and name its interpreter in backend.python"
    else:
        advice = "install what is missing there, or name another interpreter in backend.python"
    found = package_versions(subject.python, sorted({"torch", "transformers", *required}), _PACKAGES, advice=advice)
    found["torch"], _, build = found["torch"].partition("+")
    return found | ({BUILD: build} if build else {})


def probe(subject: Subject, found: dict[str, str]) -> Toolchain:
    if subject.device.is_cpu:
        return Toolchain(found, processor_name(), ["0"])
    return attached_cards(subject, FAMILIES[subject.device.family], found)


def attached_cards(subject: Subject, family: Family, found: dict[str, str]) -> Toolchain:
    """The GPUs that PyTorch sees and that can be the study's device. `found` has the packages' versions."""
    device, advice = subject.device, f"install {family.needs}"
    cards = ask(subject.python, "compile_backends.pytorch.runtime.cards", family.torch_device, advice=advice)
    by_id = dict(zip(attached_ids(device.family, len(cards)), cards, strict=False))
    large = [name for name, card in by_id.items() if card["memory_bytes"] >= _LEAST_MEMORY * device.memory_bytes]
    # Integrated graphics count as an xpu too, and may report the host's RAM as their memory.
    usable = [name for name in large if _is_named(device, by_id[name]["name"])] or large
    if usable:
        names = ", ".join(sorted({by_id[each]["name"] for each in usable}))
        return Toolchain(found, device.name, usable, device_name=names)
    others = ", ".join(f"{card['name']} with {card['memory_bytes'] >> 20} MiB" for card in cards)
    cause = f"only {others}; give that as the device" if cards else f"no {family.torch_device} device; {advice}"
    return Toolchain(found, device.name, [], f"there is no {device.name}: PyTorch under {subject.python} finds {cause}")


def _is_named(device: Device, card: str) -> bool:
    model = re.search(r"[a-z]*\d+[a-z]*", device.name)
    return bool(model and model[0] in re.findall(r"[a-z\d]+", card.lower()))
