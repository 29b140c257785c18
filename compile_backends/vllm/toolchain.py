"""Finds vLLM under the backend's interpreter: its release, its plugin, its options and the devices."""

import os
import re
from collections.abc import Collection, Iterable

from compile_backends.base.frameworks.interpreter import ask, package_versions
from compile_backends.base.interface import Subject, Toolchain
from compile_backends.gaudi import cards as gaudi_cards
from compile_backends.neuron.runtime import cores as neuron_cores
from compile_backends.pytorch import toolchain as pytorch
from compile_backends.qaic.runtime import sdk as qaic_sdk
from compile_backends.vllm.planner import parse_release
from compile_backends.vllm.platforms import PLATFORMS
from compile_backends.vllm.runtime import options, variables
from search_spaces.common.host import processor_name
from search_spaces.common.masking import looks_secret
from search_spaces.errors import InputError, hint

_GPUS = {
    "nvidia": pytorch.Family("cuda", "vLLM's CUDA build, and NVIDIA's driver"),
    "amd": pytorch.Family("cuda", "vLLM's ROCm build, and AMD's driver"),
    "arc": pytorch.Family("xpu", "vLLM's XPU build, and Intel's GPU driver"),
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
    found = _devices(subject, advice)
    # A plugin makes up the names of its variables as it runs, so they cannot be listed.
    inherited = _inherited([] if plugins else ask(subject.python, variables.__name__, advice=advice))
    return Toolchain(versions, found.target, found.devices, found.missing, found.device_name, inherited, known)


def refuse_unknown(wanted: Iterable[str], toolchain: Toolchain) -> None:
    """Raises InputError for an option that the release lacks. Does nothing if its options could not be read."""
    for option in wanted if toolchain.options else ():
        name = option.partition(".")[0]
        if name not in toolchain.options and name.removeprefix("no-") not in toolchain.options:
            close = hint(name, toolchain.options)
            advice = close if close.startswith("did you mean") else "take it out of the study, or use another release"
            raise InputError(f"vLLM {toolchain.versions['vllm']} has no option --{name}; {advice}")


def _inherited(declared: Collection[str]) -> dict[str, str]:
    """The variables of vLLM that the user's shell or the vendor's image has set. They are measured and exported.

    Any other name may hold something private, so only the `declared` ones are kept, if those are known.
    """
    names = declared or [name for name in os.environ if name.startswith("VLLM_")]
    own = {name: os.environ[name] for name in sorted(names) if name in os.environ}
    return {n: value for n, value in own.items() if not _OF_THIS_MACHINE.fullmatch(n) and not looks_secret(n, value)}


def _devices(subject: Subject, advice: str) -> Toolchain:
    device = subject.device
    if device.is_cpu:
        return Toolchain({}, processor_name(), ["0"])
    if device.family in _GPUS:
        return pytorch.attached_cards(subject, _GPUS[device.family], {})
    if device.family == "gaudi":
        return Toolchain({}, device.name, *gaudi_cards.find(device))
    if device.family == "neuron":
        found = ask(subject.python, neuron_cores.__name__, advice=advice)
        is_other = found["family"] not in ("", device.architecture)
        ids, problem = ([], f"this instance has {found['family']}") if is_other else (found["cores"], found["problem"])
        variable = str(PLATFORMS["neuron"].own_visible_devices)
        if ids and (chosen := os.environ.get(variable)):
            ids = [core for core in ids if core in neuron_cores.listed(chosen)]
            problem = None if ids else f"neuron-ls lists none within {variable}={chosen}"
    else:
        found = ask(subject.python, qaic_sdk.__name__, str(device.cores or 0), advice=advice)
        ids, problem = found["socs"], found["problem"]
    missing = problem and f"there is no usable {device.name} here: {problem}"
    return Toolchain({}, device.architecture, list(map(str, ids)), missing)
