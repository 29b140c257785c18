"""The knobs that the IREE backend has only on a CPU, and the values worth trying there."""

from typing import Any

from compile_backends.iree.model.plan import VectorPlan
from compile_backends.iree.weights.codecs import CODECS
from compile_backends.iree.weights.integer_codecs import INTEGER_CODECS, WHOLE_ROW_BLOCK
from compile_backends.plugin import Config, Knob, Machine, Subject

_FEW_CORES = 4  # up to here, using all of them always wins
_TARGET_FLAG = "--iree-llvmcpu-target-"
# A projection keeps its rows of the input on the stack. Only the part that it touches takes memory.
_STACK_MIB = 16
STACK_FLAG = f"--task_worker_stack_size={(_STACK_MIB + 1) << 20}"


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
        Knob(
            "activations",
            "the format in which quantized weights meet their input; integer products are faster",
            lambda config: "int8" if config["dtype"] == "int5" else "fp32",
            ("fp32", "int16", "int8"),
            active=lambda config: has_panels(config) and config["dtype"] in INTEGER_CODECS,
        ),
        Knob(
            "activation_block",
            "the most int8 activations that share a scale; more are faster, and less exact",
            WHOLE_ROW_BLOCK,
            (WHOLE_ROW_BLOCK, 128, 256),
            active=lambda config: machine.has_vnni and config["dtype"] == _activations(config) == "int8",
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


def _activations(config: Config) -> str:
    """A GPU has no such knob."""
    return str(config.get("activations", "fp32"))


def _activation_block(config: Config) -> int:
    """A GPU has no such knob, nor has a study that was stored without it."""
    return int(config.get("activation_block", WHOLE_ROW_BLOCK))


def why_illegal(subject: Subject, config: Config) -> list[str]:
    machine, activations, reasons = subject.machine, _activations(config), []
    if config["num_cores"] > machine.threads:
        reasons.append(f"num_cores is {config['num_cores']}, and the machine has {machine.threads}")
    if activations != "fp32" and not machine.has_avx2:
        reasons.append(f"{activations} activations need an x86 CPU with AVX2")
    if config["dtype"] == "int5" and (activations == "fp32" or not has_panels(config)):
        reasons.append("int5 needs weight_layout: panels, and int8 or int16 activations")
    return reasons


def panel_fields(config: Config) -> dict[str, Any]:
    """The fields of a `WeightLayout` that say how its panels are stored."""
    packing = {} if _activations(config) == "fp32" else {"for_integer_products": True}
    return {"panel_width": config["panel_width"] if has_panels(config) else 0, **packing}


def vector_plan(subject: Subject, config: Config) -> VectorPlan | None:
    if not has_panels(config):
        return None
    # A user who names the target may want the module to run on a CPU without AVX-512 or VNNI.
    is_for_host = all(value in (None, "host") for name, value in config.items() if name.startswith(_TARGET_FLAG))
    register_bits = 512 if subject.machine.has_avx512 and is_for_host else 256
    has_vnni = subject.machine.has_vnni and is_for_host
    return VectorPlan(config["tile_rows"], _activations(config), register_bits, has_vnni, _activation_block(config))


def expected_speedup(config: Config) -> float:
    for_blocks = 1.04 if _activation_block(config) > WHOLE_ROW_BLOCK else 1
    return {"int8": 1.5, "int16": 1.15}.get(_activations(config), 1) * for_blocks


def compiler_flags(config: Config) -> list[str]:
    return [f"--iree-llvmcpu-stack-allocation-limit={_STACK_MIB}mib"] if has_panels(config) else []


def runtime_flags(config: Config) -> list[str]:
    return [
        f"--task_topology_group_count={config['num_cores']}",
        f"--task_worker_spin_us={config['worker_spin_us']}",
        *([STACK_FLAG] if has_panels(config) else []),
    ]


def _formats(machine: Machine) -> list[str]:
    """int5 is smaller than mx6, and about as close to the model, but needs integer products."""
    return ["fp16", "int8", "int5" if machine.has_avx2 else "mx6", "nf4"]


def full_batch_space(subject: Subject) -> dict[str, Any]:
    machine = subject.machine
    return {
        "dtype": ["fp32", *_formats(machine)],
        "weight_layout": "panels",
        # int16 is faster than fp32 at the same quality. int8 is faster still, if the model bears it.
        **({"activations": ["int8", "int16"]} if machine.has_avx2 else {}),
        **({"activation_block": [WHOLE_ROW_BLOCK, 128]} if machine.has_vnni else {}),
        # A tile's sums must fit the vector registers. Without AVX-512 the defaults already fill them.
        **({"panel_width": 32} if machine.has_avx512 else {}),
        "num_cores": sorted({max(1, machine.cores // 2), machine.cores}),
    }


def traffic_space(subject: Subject) -> dict[str, Any]:
    machine = subject.machine
    return {
        "dtype": _formats(machine),
        "batch_size": {"low": 4, "high": 32, "log": True},  # a partly filled batch costs only what it holds
        **({"activation_block": WHOLE_ROW_BLOCK} if machine.has_vnni else {}),
        **({"num_cores": machine.cores} if machine.cores <= _FEW_CORES else {}),
    }
