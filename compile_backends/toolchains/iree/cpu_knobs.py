"""The knobs that the IREE backend has only on a CPU, and the values worth trying there."""

from typing import Any

from compile_backends.interface import Subject
from compile_backends.toolchains.iree.kernels.vector_plan import VectorPlan
from compile_backends.toolchains.iree.weights.codecs import CODECS
from search_spaces.knobs import Config, Knob
from search_spaces.machine import Machine

_FEW_CORES = 4  # up to here, using all of them always wins


def has_panels(config: Config) -> bool:
    return config.get("weight_layout") == "panels"


def knobs(machine: Machine) -> list[Knob]:
    return [
        Knob(
            "weight_layout",
            "rows as in the checkpoint, for IREE's generated code; or panels, for our vector kernels",
            lambda config: "panels" if CODECS[config["dtype"]].scale else "rows",
            ("rows", "panels"),
        ),
        Knob("panel_width", "outputs in a panel", 16, (8, 16, 32, 64), active=has_panels),
        Knob("tile_rows", "tokens that share one pass over a panel", 6, tuple(range(1, 13)), active=has_panels),
        Knob(
            "attention",
            "plain stores the scores, fused does not, and paged reads the cache in place with our vector kernel",
            lambda config: "paged" if has_panels(config) and config["block_seq_stride"] % 16 == 0 else "fused",
            ("plain", "fused", "paged"),
        ),
        Knob("num_cores", "threads of the runtime", machine.cores, minimum=1, compile_time=False),
        Knob("worker_spin_us", "how long an idle thread spins before it sleeps", 0, minimum=0, compile_time=False),
    ]


def why_illegal(subject: Subject, config: Config) -> list[str]:
    if config["num_cores"] > (cores := subject.machine.threads):
        return [f"num_cores is {config['num_cores']}, and the machine has {cores}"]
    return []


def panel_fields(config: Config) -> dict[str, Any]:
    """The fields of a `WeightLayout` that say how its panels are stored."""
    return {"panel_width": config["panel_width"] if has_panels(config) else 0}


def vector_plan(subject: Subject, config: Config) -> VectorPlan | None:
    return VectorPlan(config["tile_rows"]) if has_panels(config) else None


def compiler_flags(config: Config) -> list[str]:
    return ["--iree-llvmcpu-stack-allocation-limit=16mib"] if has_panels(config) else []


def runtime_flags(config: Config) -> list[str]:
    return [f"--task_topology_group_count={config['num_cores']}", f"--task_worker_spin_us={config['worker_spin_us']}"]


def full_batch_space(subject: Subject) -> dict[str, Any]:
    machine = subject.machine
    return {
        "dtype": ["fp32", "fp16", "int8", "mx6", "nf4"],
        "weight_layout": "panels",
        # A tile's sums must fit the vector registers. Without AVX-512 the defaults already fill them.
        **({"panel_width": [16, 32], "tile_rows": [6, 12]} if machine.has_avx512 else {}),
        "num_cores": sorted({max(1, machine.cores // 2), machine.cores}),
    }


def traffic_space(subject: Subject) -> dict[str, Any]:
    machine = subject.machine
    return {
        "dtype": ["fp16", "int8", "mx6", "nf4"],
        "batch_size": {"low": 4, "high": 32, "log": True},  # a partly filled batch costs only what it holds
        **({"panel_width": 32, "tile_rows": 12} if machine.has_avx512 else {}),
        **({"num_cores": machine.cores} if machine.cores <= _FEW_CORES else {}),
    }
