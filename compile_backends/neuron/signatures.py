"""How Neuron's compiler and runtime fail."""

import re

from compile_backends.plugin import Blame, Depth, MemoryFigures, Outcome, Signature, any_of, log_figures

_TABLE_COLUMNS = (
    *("total", "model code", "model constants", "tensors", "shared scratchpad", "scratchpad", "runtime"),
    *("dma rings",) * 4,
    *("collectives", "xt cc", "profiler buffers"),
)
_ON_A_CORE = (
    "a NeuronCore is full: lower batch_size or the context, raise tp_degree, or use a smaller dtype. "
    "DMA rings come on top of the tensors, and change with the compiler's flags and version"
)


def _status(*codes: int) -> str:
    return rf"(?i:\bnrt)\w*.*\bstatus[=:] ?(?:{'|'.join(map(str, codes))})\b"


def _breakdown(report: str) -> MemoryFigures:
    """Older runtimes list what the core holds, and newer ones print a table."""
    parts = _listed(report) or _tabulated(report)
    held = parts.pop("total", None)
    return MemoryFigures(log_figures.find_size("Failed to allocate SIZE", report), held, parts=parts)


def _listed(report: str) -> dict[str, int]:
    parts: dict[str, int] = {}
    for name, number, prefix in re.findall(rf"\* ([a-z ]+): {log_figures.SIZE}", report):
        parts.setdefault(name, log_figures.to_bytes(number, prefix))  # the next core's list, or a model's, may follow
    return parts


def _tabulated(report: str) -> dict[str, int]:
    core = re.search(r"on ND \d+:NC (\d+)", report)
    row = core and re.search(rf"\\_NC {core[1]} +\|(.*)", report)
    cells = [log_figures.to_bytes(*size) for size in re.findall(log_figures.SIZE, row[1])] if row else []
    columns = _TABLE_COLUMNS if len(cells) == len(_TABLE_COLUMNS) else _TABLE_COLUMNS[:1]
    parts: dict[str, int] = {}
    for name, size in zip(columns, cells, strict=False):
        parts[name] = parts.get(name, 0) + size
    return parts


SIGNATURES = (
    Signature(Outcome.DEVICE_OOM, r"Failed to allocate [\d.]+\w?B \(.*usage: .*on ND", _ON_A_CORE, figures=_breakdown),
    Signature(
        Outcome.DEVICE_OOM,
        r"Failed to alloc DEVICE memory|neuron:mc_alloc: device mempool",
        _ON_A_CORE,
        figures=log_figures.sizes("DEVICE memory: SIZE|needed SIZE"),
    ),
    Signature(
        Outcome.DEVICE_OOM,
        r"NCC_EOOM00[12]|NCC_EVRF009|Estimated peak HBM usage.*exceeds|Size of total input and output tensors exceeds",
        "it cannot fit on a NeuronCore: raise tp_degree, lower batch_size or the context, or use a smaller dtype",
        figures=log_figures.sizes(
            r"Needed SIZE|HBM usage (?:of |\()SIZE", capacity=r"available SIZE|HBM limit (?:of |\()SIZE", lines=2
        ),
    ),
    Signature(Outcome.DEVICE_OOM, any_of(r"\bNRT_RESOURCE\b", _status(4)), _ON_A_CORE, Depth.SYMPTOM),
    Signature(
        Outcome.HOST_OOM,
        r"\[F137\]|neuronx?-cc was forcibly killed|neuronx?-cc failed with -9",
        "the compiler ran out of the host's RAM: compile on a larger host, or lower batch_size or the context",
    ),
    Signature(Outcome.HOST_OOM, any_of(r"Failed to alloc HOST memory|NRT_FAIL_HOST_MEM_ALLOC", _status(11))),
    Signature(
        Outcome.DEVICE_BUSY,
        any_of(r"(?:NeuronCore|Neuron Core)\(s\) not available|NRT_EXEC_NC_BUSY", _status(1005)),
        "a NeuronCore serves one process: end the other (`neuron-ls` shows it), or set NEURON_RT_VISIBLE_CORES",
    ),
    Signature(Outcome.UNSUPPORTED, r"NCC_(?:EUOC\d+|EVRF001|EHCA005|ESPP004|ESPP047|EARG001)|Unsupported operator: "),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(r"Unsupported topology|The model requires at least \d|NRT_LOAD_NOT_ENOUGH_NC", _status(9)),
        "this instance cannot provide that number of NeuronCores: change tp_degree",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"Unable to determine Neuron Driver version|requires Neuron Driver version|No neuron device available",
            r"NEFF version mismatch|NEFF version: .*not supported|NRT_UNSUPPORTED_NEFF_VERSION",
            r"The model was compiled for|TDRV not initialized|Could not open the nd\d",
            _status(10),
        ),
        "install the driver (aws-neuronx-dkms), runtime and compiler of one Neuron release, for this instance type",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"log does not show that neuronx-cc was given",
        "this release of the SDK drops the flags, or no longer logs them: use optimum-neuron 0.4.5, or drop the flags",
    ),
    Signature(Outcome.ENVIRONMENT, r"Neuron Runtime could not be initialized", depth=Depth.WRAPPER, blame=Blame.DEVICE),
    Signature(
        Outcome.COMPILE_ERROR,
        r"Too many instructions after unroll|NCC_EBVF030|NCC_EVRF007|NCC_EXTP00[34]",
        "the graph is too large: lower batch_size or the context, or raise tp_degree",
    ),
    Signature(
        Outcome.CRASH,
        any_of(
            r"An Internal Compiler Error has occurred|\[NLA001\]|\[F134\]|\[F139\]|neuronx?-cc terminated abnormally",
            r"Allocated memory out of bound|\[NCC_I[A-Z]{3}\d+\]|\[TEN404\]|NRT_(?:EXEC_)?HW_ERR|NRT_EXEC_OOB",
            _status(6, 1006, 1200, 1201, 1202, 1203),
        ),
        depth=Depth.SYMPTOM,
    ),
    Signature(Outcome.COMPILE_ERROR, r"\bNCC_E[A-Z]{3}\d+", depth=Depth.SYMPTOM),
    Signature(
        Outcome.COMPILE_ERROR,
        r"Got a cached failed neff",
        "an earlier failure is cached: add --retry_failed_compilation to NEURON_CC_FLAGS to see its cause",
        Depth.WRAPPER,
    ),
    Signature(Outcome.COMPILE_ERROR, r"Failed compilation with|neuronx?-cc failed with \d", depth=Depth.WRAPPER),
    Signature(
        Outcome.TIMEOUT, any_of(r"\bNRT_TIMEOUT\b|execution timeout \(\d+ ms\)", _status(5)), depth=Depth.SYMPTOM
    ),
)
