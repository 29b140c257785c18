"""Finds vLLM under the backend's interpreter: its release, its plugin, its options and the devices."""

import os
import re
from collections.abc import Collection
from dataclasses import replace

from compile_backends.plugin import Device, InputError, Subject, Toolchain, ask, find_cards, package_versions
from compile_backends.runtime.cards import neuron
from compile_backends.vllm.platforms import PLATFORMS, parse_release
from compile_backends.vllm.runtime import options, variables
from search_spaces.privacy.keys import looks_secret

_GPU_ADVICE = {
    "nvidia": "install vLLM's CUDA build, and NVIDIA's driver",
    "amd": "install vLLM's ROCm build, and AMD's driver",
    "arc": "install vLLM's XPU build, and Intel's GPU driver",
}
_OF_THIS_MACHINE = re.compile(r"VLLM_(PORT|HOST_IP|CACHE_ROOT|CONFIG_ROOT|RPC_BASE_PATH|LOGGING_\w+|CONFIGURE_LOGGING)")


def probe(subject: Subject) -> Toolchain:
    plugins = [plugin] if (plugin := PLATFORMS[subject.device.family].plugin) else []
    advice = (
        f"install {' and '.join(['vLLM', *plugins])} for {subject.device.name} as "
        "https://docs.vllm.ai/en/latest/getting_started/installation/ says, and name its interpreter in backend.python"
    )
    versions = package_versions(subject.python, ["vllm", *plugins], ["torch"], advice=advice)
    try:
        parse_release(versions["vllm"])
    except ValueError as error:
        raise InputError(f"{subject.python} has a vLLM that cannot be tuned: {error}") from error
    known = ask(subject.python, options.__name__, *(name.replace("-", "_") for name in plugins), advice=advice)
    cards = find_cards(subject, advice=_GPU_ADVICE.get(subject.device.family, advice))
    # A plugin makes up the names of its variables as it runs, so they cannot be listed.
    inherited = _inherited([] if plugins else ask(subject.python, variables.__name__, advice=advice))
    return replace(
        _within_plugins_choice(cards, subject.device), versions=versions, target_details=inherited, options=known
    )


def _inherited(declared: Collection[str]) -> dict[str, str]:
    """The variables of vLLM that the user's shell or the vendor's image has set. They are measured and exported.

    Any other name may hold something private, so only the `declared` ones are kept, if those are known.
    """
    names = declared or [name for name in os.environ if name.startswith("VLLM_")]
    own = {name: os.environ[name] for name in sorted(names) if name in os.environ}
    return {n: value for n, value in own.items() if not _OF_THIS_MACHINE.fullmatch(n) and not looks_secret(n, value)}


def _within_plugins_choice(found: Toolchain, device: Device) -> Toolchain:
    """Neuron's plugin has a variable of its own for the cores that it may use."""
    variable = PLATFORMS[device.family].own_visible_devices
    if not (found.devices and variable and (chosen := os.environ.get(variable))):
        return found
    cores = [core for core in found.devices if int(core) in neuron.listed(chosen)]
    missing = f"there is no usable {device.name} here: neuron-ls lists none within {variable}={chosen}"
    return replace(found, devices=cores, missing=None if cores else missing)
