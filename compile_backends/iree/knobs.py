"""The knobs of the IREE backend, and the values worth trying."""

from typing import Any

from compile_backends.iree import cpu_knobs, gpu_knobs
from compile_backends.iree.cpu_knobs import has_panels
from compile_backends.plugin import Config, Device, Knob, Subject

_SWITCH = (False, True)


def knobs(subject: Subject) -> list[Knob]:
    """The defaults are how IREE runs the checkpoint without any tuning."""
    device = subject.device
    kv_formats = ("fp32", "fp16", "bf16", "int8", *(() if device.is_cpu else ("fp8",)))
    packed = ("mx6", "int5", "nf4") if device.is_cpu else ("mx6", "nf4")
    return [
        Knob("dtype", "the format of the weights", "fp16", (*kv_formats, *packed)),
        Knob("kv_dtype", "the format of the KV cache", _kv_default, kv_formats),
        Knob("batch_size", "sequences generated together", 1, minimum=1),
        Knob("tp_degree", "devices that share each layer", 1, minimum=1),
        Knob("block_seq_stride", "tokens in a page of the KV cache", 32, minimum=1),
        *(cpu_knobs.knobs(subject.machine) if device.is_cpu else gpu_knobs.knobs(device)),
        Knob(
            "projections",
            "whether Q, K and V, and gate and up, are one matrix each",
            lambda config: "fused" if has_panels(config) else "separate",
            ("separate", "fused"),
            active=lambda config: not has_panels(config),
        ),
        Knob(
            "layers",
            "code for each layer, or one function for all, which compiles faster",
            lambda config: "shared" if config["tp_degree"] > 1 else "unrolled",
            ("unrolled", "shared"),
        ),
        *_prefill_knobs(subject),
        Knob("prefill_logits", "the prompt positions that get logits", "last", ("last", "all"), compile_time=False),
        Knob(
            "sampling",
            "where the next token is picked",
            "host" if device.is_cpu else "device",
            ("host", "device"),
            compile_time=False,
        ),
        Knob("allocator", "caching keeps freed buffers", "default", ("default", "caching"), compile_time=False),
    ]


def default_step_tokens(device: Device) -> int:
    """Prompt tokens in one step of the server: enough to keep the device busy, and few enough not to stall streams."""
    return 128 if device.is_cpu else 2048


def _prefill_knobs(subject: Subject) -> list[Knob]:
    if not subject.served:
        purpose = "prompt tokens of each sequence in one call; 0 takes whole prompts"
        return [Knob("prefill_chunk", purpose, 0, minimum=0, compile_time=False)]
    purpose = "prompt tokens in one step of the server, beside those it decodes; 0 takes a whole prompt"
    return [
        Knob("prefill_chunk", purpose, default_step_tokens(subject.device), minimum=0, compile_time=False),
        Knob("prefix_caching", "reuse the KV cache of shared prefixes", True, _SWITCH, compile_time=False),
    ]


def _kv_default(config: Config) -> str:
    return str(config["dtype"]) if config["dtype"] in ("fp32", "bf16") else "fp16"


def runtime_flags(device: Device, config: Config) -> list[str]:
    return cpu_knobs.runtime_flags(config) if device.is_cpu else gpu_knobs.runtime_flags(device, config)


def recommended_space(subject: Subject) -> dict[str, Any]:
    return _full_batch_space(subject) | (_traffic_space(subject) if subject.served else {})


def _traffic_space(subject: Subject) -> dict[str, Any]:
    """A served trial is slow, so this replaces several choices by the one that traffic favours."""
    step = default_step_tokens(subject.device)
    space: dict[str, Any] = {
        "prefill_chunk": [step // 4, step // 2, step, step * 2],
        "prefix_caching": True,  # it costs nothing when no prefix is shared
        "block_seq_stride": 16,  # only whole pages of a prefix are reused
        "allocator": "default",  # the sizes of a server's buffers change at almost every step
    }
    return space | (cpu_knobs.traffic_space(subject) if subject.device.is_cpu else {})


def _full_batch_space(subject: Subject) -> dict[str, Any]:
    """Leaves out values that never win, such as `weight_layout: rows` on a CPU and `prefill_logits: all`."""
    device, longest_prompt = subject.device, subject.workload.hardest.input_tokens
    space: dict[str, Any] = {
        "dtype": ["fp16", "int8", "mx6", "nf4"],
        "kv_dtype": ["fp16", "int8"],
        "batch_size": {"low": 1, "high": 32 if device.is_cpu else 256, "log": True},
        "block_seq_stride": [16, 32],
        "prefill_chunk": [
            0,
            *(chunk for chunk in (16, 64, 256, 1024) if longest_prompt / 32 <= chunk < longest_prompt),
        ],
        "allocator": ["default", "caching"],
    }
    return space | (cpu_knobs.full_batch_space if device.is_cpu else gpu_knobs.full_batch_space)(subject)
