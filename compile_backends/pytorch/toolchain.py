"""Finds PyTorch and its libraries under the backend's interpreter, and the cards that it sees."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from compile_backends.plugin import Subject, Toolchain, find_cards, package_versions

BUILD = "torch build"  # a key in the toolchain's versions, beside the package names
_PACKAGES = ("torch", "transformers", "accelerate", "bitsandbytes", "ipex-llm", "intel-extension-for-pytorch")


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
    cards = find_cards(subject, advice=f"install {FAMILIES[subject.device.family].needs}")
    return replace(cards, versions=found)
