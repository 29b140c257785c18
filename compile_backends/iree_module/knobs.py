"""The knobs of an `iree-module` study, and the flags that they give the compiler and the runtime."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from compile_backends.iree import knobs as iree_knobs
from compile_backends.iree.knobs import runtime_flags
from compile_backends.iree.targets import TARGETS
from compile_backends.iree_module.options import ModuleOptions, shape_knobs
from compile_backends.plugin import Config, Device, Knob, Subject, flag_arguments
from compile_backends.shared.user_commands.template import CONFIG, first_values, user_knob_names
from search_spaces.section import plain_key

_RUN_TIME = ("allocator", "num_cores", "worker_spin_us", "use_streams", "async_allocations", "async_caching")

_DEVICE, _BACKENDS, _ALLOCATOR = "--iree-hal-target-device", "--iree-hal-target-backends", "--device_allocator"
_RUNTIME = re.compile(r"--(?:device|task|hip|cuda)_")


def run_time_knobs(subject: Subject) -> list[Knob]:
    return [knob for knob in iree_knobs.knobs(subject) if knob.name in _RUN_TIME]


def own_knobs(subject: Subject, options: ModuleOptions) -> list[Knob]:
    """The knobs that a placeholder names, and with a model those that describe it. Any other name is a misspelling."""
    names = [name for name in user_knob_names(subject.space) if plain_key(name) not in _RUN_TIME]
    named = shape_knobs(options, names)
    describing = {knob.name for knob in iree_knobs.knobs(subject)} if subject.model else set()
    names = [name for name in names if name in named | describing or CONFIG in named]
    defaults = first_values(subject.space, names)
    return [Knob(name, "", defaults[name]) for name in names]


def recommended_space(subject: Subject, fixed: Collection[str]) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "--iree-opt-level": [None, "O3"],
        "--iree-opt-data-tiling": [None, True],
        "--iree-dispatch-creation-enable-aggressive-fusion": [None, True],
        "--iree-stream-partitioning-favor": [None, "max-concurrency"],
    }
    space: dict[str, Any] = {} if "--device_allocator" in fixed else {"allocator": ["default", "caching"]}
    if subject.device.is_cpu:
        space["num_cores"] = sorted({max(1, subject.machine.cores // 2), subject.machine.cores})
    else:
        space |= {"use_streams": [True, False], "async_allocations": [True, False]}
    return space | {"flags": {name: values for name, values in flags.items() if name not in fixed}}


def is_runtime_flag(flag: str) -> bool:
    return bool(_RUNTIME.match(flag))


def name_of(flag: str) -> str:
    return flag.partition("=")[0]


@dataclass(frozen=True)
class Flags:
    device: Device
    fixed: Sequence[str]
    config: Config

    @property
    def devices(self) -> int:
        degree = self.config.get("tp_degree")
        return sum(name_of(flag) == _DEVICE for flag in self._given) or (degree if isinstance(degree, int) else 1)

    @property
    def for_compiler(self) -> list[str]:
        """The device's default flags, except those that the study overrides, followed by the study's flags."""
        target, given = TARGETS[self.device.family], [flag for flag in self._given if not is_runtime_flag(flag)]
        taken = set(map(name_of, given))
        # The devices are left unnamed, so that they get the default names that exporters refer to.
        ordinals = [f"[{number}]" for number in range(self.devices)] if self.devices > 1 else [""]
        placing = [*(f"{_DEVICE}={target.hal_device}{ordinal}" for ordinal in ordinals), *target.fixed_flags]
        own = [*([] if _BACKENDS in taken else placing), f"{target.architecture_flag}={self.device.architecture}"]
        return [*(flag for flag in own if name_of(flag) not in taken), *given]

    @property
    def for_runtime(self) -> list[str]:
        """The runtime's flags. If two have the same name, the later one wins."""
        given = [flag for flag in self._given if is_runtime_flag(flag) and name_of(flag) != _ALLOCATOR]
        return [*runtime_flags(self.device, self.config), *given]

    @property
    def allocator(self) -> str:
        given = [flag.partition("=")[2] for flag in self._given if name_of(flag) == _ALLOCATOR]
        return given[-1] if given else str(self.config["allocator"])

    @property
    def _given(self) -> list[str]:
        return [*self.fixed, *flag_arguments(self.config)]
