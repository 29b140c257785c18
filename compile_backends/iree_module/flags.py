"""Divides a config's flags and the fixed flags between the compiler and the runtime."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from compile_backends.iree.knobs import runtime_flags
from compile_backends.iree.targets import TARGETS
from compile_backends.plugin import Config, Device, flag_arguments

_DEVICE, _BACKENDS, _ALLOCATOR = "--iree-hal-target-device", "--iree-hal-target-backends", "--device_allocator"
_RUNTIME = re.compile(r"--(?:device|task|hip|cuda)_")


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
