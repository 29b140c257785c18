"""The toolchain and the machine that a study measures with. Figures from different setups are never mixed."""

from __future__ import annotations

from dataclasses import dataclass

from compile_backends.base.interface import Backend, Toolchain
from search_spaces.devices import Device
from search_spaces.machine import Machine
from storage.records import StudyRecord


@dataclass(frozen=True)
class Setup:
    toolchain: Toolchain
    machine: Machine

    @staticmethod
    def here(backend: Backend) -> Setup:
        return Setup(backend.probe(), Machine.here())

    @staticmethod
    def of(record: StudyRecord) -> Setup:
        return Setup(record.toolchain, record.machine)

    def identity(self, device: Device) -> dict[str, object]:
        hardware: dict[str, object] = (
            {"the number of cores": self.machine.cores}
            if device.is_cpu
            else {"the device": self.toolchain.device_name, "Ray's accelerator type": self.machine.accelerator}
        )
        return {"the target": self.toolchain.target, **hardware, **dict(sorted(self.toolchain.versions.items()))}

    def changes_from(self, earlier: Setup, device: Device) -> list[str]:
        """Lists the differences. A fact that either setup lacks, such as an absent device's name, is not compared."""
        before, now = earlier.identity(device), self.identity(device)
        known = [what for what, was in before.items() if "" not in (was, now.get(what))]
        return [f"{what} was {before[what]} and is {now.get(what)}" for what in known if before[what] != now.get(what)]
