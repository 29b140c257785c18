"""Describes the machine that runs a study's trials. On a cluster, that is not the driver's machine."""

import os
from dataclasses import dataclass

from search_spaces.common.host import has_cpu_feature, usable_cores, usable_memory_bytes


@dataclass(frozen=True)
class Machine:
    cores: int
    threads: int
    memory_bytes: int
    has_avx512: bool
    accelerator: str = ""  # the type of accelerator, if the cluster reports one
    has_avx2: bool = False
    has_vnni: bool = False

    @staticmethod
    def here() -> "Machine":
        return Machine(
            usable_cores(),
            os.cpu_count() or 1,
            usable_memory_bytes(),
            has_avx512=has_cpu_feature("avx512f"),
            has_avx2=has_cpu_feature("avx2"),
            has_vnni=has_cpu_feature("avx512_vnni") or has_cpu_feature("avx_vnni"),
        )
