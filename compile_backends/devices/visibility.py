"""How a process, a Ray task and a container are given some of a machine's devices, and which the user has chosen.

A device's id is what its family's main variable, `DeviceAccess.visible_devices`, calls it. Two vendors have more:
- AMD reads CUDA_VISIBLE_DEVICES if HIP_VISIBLE_DEVICES is unset. Both count among the cards of ROCR_VISIBLE_DEVICES.
- Intel's ONEAPI_DEVICE_SELECTOR counts among the cards of ZE_AFFINITY_MASK.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from search_spaces.errors import InputError
from search_spaces.knobs import Config
from search_spaces.space import Space

WITHOUT_ID = "any-"  # starts our name for a Gaudi card that has no module id


@dataclass(frozen=True)
class PodScheduler:
    """A vendor's Kubernetes scheduler, which finds connected devices for a pod that takes several."""

    name: str
    install_command: str


@dataclass(frozen=True)
class DeviceAccess:
    visible_devices: str  # the environment variable that lists the devices a process may see
    ray_resource: str | None
    kubernetes_resource: str
    docker_options: str
    needs_neighbours: bool = False  # a run's devices must have consecutive ids
    scheduler: PodScheduler | None = None  # needed by a pod that takes several devices, but not its whole node


DEVICE_ACCESS = {  # keyed by the device's family
    "nvidia": DeviceAccess("CUDA_VISIBLE_DEVICES", "GPU", "nvidia.com/gpu", "--gpus all"),
    "amd": DeviceAccess("HIP_VISIBLE_DEVICES", "GPU", "amd.com/gpu", "--device /dev/kfd --device /dev/dri"),
    "arc": DeviceAccess("ZE_AFFINITY_MASK", "GPU", "gpu.intel.com/i915", "--device /dev/dri"),
    "gaudi": DeviceAccess(
        "HABANA_VISIBLE_MODULES",
        "HPU",
        "habana.ai/gaudi",
        "--runtime=habana -e HABANA_VISIBLE_DEVICES=all --cap-add=sys_nice",
    ),
    "neuron": DeviceAccess(
        "NEURON_RT_VISIBLE_CORES",
        "neuron_cores",
        "aws.amazon.com/neuroncore",
        "$(printf -- '--device %s ' /dev/neuron*)",
        needs_neighbours=True,
        scheduler=PodScheduler(
            "my-scheduler",  # the name that AWS's chart gives it
            "helm upgrade --install neuron-helm-chart oci://public.ecr.aws/neuron/neuron-helm-chart"
            " --set scheduler.enabled=true",
        ),
    ),
    "qaic": DeviceAccess("QAIC_VISIBLE_DEVICES", None, "qualcomm.com/qaic", "--device /dev/accel/"),
}


_CUDA = DEVICE_ACCESS["nvidia"].visible_devices
_HIP = DEVICE_ACCESS["amd"].visible_devices
_ROCR = "ROCR_VISIBLE_DEVICES"
_MASK = DEVICE_ACCESS["arc"].visible_devices
_SELECTOR = "ONEAPI_DEVICE_SELECTOR"
_LEVEL_ZERO_TERM = re.compile(r"(!?)(?:level_zero|\*):(.*)", re.IGNORECASE)


def chosen_devices(family: str) -> list[str]:
    """The ids that the user has chosen, in the order in which a process numbers them. Empty if any will do."""
    if family == "amd":
        return _listed(_HIP) or _listed(_CUDA) or [str(number) for number in range(len(_listed(_ROCR)))]
    if family == "arc":
        return _chosen_intel_cards()
    return _listed(DEVICE_ACCESS[family].visible_devices) if family in DEVICE_ACCESS else []


def attached_ids(family: str, count: int) -> list[str]:
    """The ids of the `count` devices that a process sees here."""
    return chosen_devices(family)[:count] or [str(number) for number in range(count)]


def pinning(family: str, devices: Sequence[str]) -> dict[str, str]:
    """The variables that show a process only these devices."""
    if family not in DEVICE_ACCESS or any(device.startswith(WITHOUT_ID) for device in devices):
        return {}  # Gaudi's runtime then takes any free cards
    pinned = {DEVICE_ACCESS[family].visible_devices: ",".join(devices)}
    if family == "amd" and _CUDA in os.environ:
        pinned[_CUDA] = pinned[_HIP]  # vLLM refuses to start if they disagree
    if family == "arc" and _selected_numbers():
        pinned[_SELECTOR] = "level_zero:*"  # its numbers would now count among the pinned cards
    return pinned


def refuse_own_choice(names: Iterable[str], space: Space, baseline: Config) -> None:
    """`names` are variables or flags that choose devices. In a study they would contradict each trial's pinning."""
    for name in names:
        if any(value is not None for value in (baseline.get(name), *space.dimensions.get(name, ()))):
            raise InputError(
                f"take {name} out of the study, because each trial is given its own devices. To keep to certain ones, "
                f"set the vendor's variable, such as {_CUDA}, in the shell that runs tuner"
            )


def host_wide_id(family: str, device: str) -> str:
    """The device's id in every process of this host, whichever cards that process was given."""
    cards = _listed(_ROCR) if family == "amd" else []
    return cards[int(device)] if device.isdecimal() and int(device) < len(cards) else device


def among_chosen(family: str, granted: Sequence[str]) -> Sequence[str]:
    """Ray does not read CUDA_VISIBLE_DEVICES on AMD, so it may grant a card outside it. That variable then decides."""
    chosen = _listed(_CUDA) if family == "amd" else []
    return chosen if chosen and not set(granted) <= set(chosen) else granted


def spell_out_for_ray() -> None:
    """On AMD, importing Ray raises if the cards are chosen by ROCR_VISIBLE_DEVICES alone. This names the same cards."""
    if _ROCR in os.environ:
        os.environ.setdefault(_HIP, ",".join(chosen_devices("amd")))


def _listed(variable: str) -> list[str]:
    return [name.strip() for name in os.environ.get(variable, "").split(",") if name.strip()]


def _chosen_intel_cards() -> list[str]:
    masked = sorted(_listed(_MASK), key=lambda name: (len(name), name))  # a mask does not reorder the cards
    numbers = _selected_numbers()
    if masked and numbers:
        return [masked[number] for number in numbers if number < len(masked)]
    return masked or list(map(str, numbers))


def _selected_numbers() -> list[int]:
    """Reads a selector such as `level_zero:2,3;opencl:cpu`. Empty if it takes every card."""
    selector = os.environ.get(_SELECTOR, "")
    terms = [term for text in selector.split(";") if (term := _LEVEL_ZERO_TERM.fullmatch(text.strip()))]
    numbered = [(term[1], name.strip()) for term in terms for name in term[2].split(",") if re.search(r"\d", name)]
    if any(is_excluded or not name.isdecimal() for is_excluded, name in numbered):
        raise InputError(f"cannot tell which cards {_SELECTOR}={selector} leaves; list them in {_MASK} instead")
    return sorted({int(name) for _, name in numbered})
