"""The knobs and rules of transformers with bitsandbytes, and of ipex-llm, and the memory that a config needs."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from compile_backends.plugin import (
    Config,
    Device,
    FrameworkPlanner,
    Knob,
    MemoryProfile,
    ModelShape,
    Span,
    Workload,
    shared_knob,
)
from compile_backends.pytorch.signatures import SIGNATURES
from search_spaces.knobs import as_text
from search_spaces.machine import has_cpu_feature
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import LAYER_MATRICES, Layout, NumberFormat, float_bytes
from search_spaces.memory.profile import overheads
from search_spaces.shapes.shape import Role
from search_spaces.units import format_size

_FLOATS = ("fp32", "bf16", "fp16")
_ONLY_IN_IPEX_LLM = ("int4", "fp8")
_WITHOUT_FUSED_ATTENTION = ("bloom", "gpt_neo", "gpt_oss", "mpt")
_SWITCH = (False, True)
# The multimodal models that AutoModelForCausalLM loads with their encoders, and those of which it loads only the text.
LOADED_WHOLE = ("gemma3", "gemma3n", "gemma4", "gemma4_unified", "got_ocr2", "moss_transcribe_diarize", "fuyu")
LOADED_AS_TEXT = (
    *("llama4", "mllama", "emu3", "dots3_note", "gemma4_assistant", "gemma4_unified_assistant"),
    *("qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_exp", "qwen4_moe"),
)
IMMEDIATE_LISTS = "SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS"
_KNOB_OF_VARIABLE = {
    "IPEX_LLM_QUANTIZE_KV_CACHE": "kv_dtype",
    "BIGDL_QUANTIZE_KV_CACHE": "kv_dtype",
    "IPEX_LLM_LAST_LM_HEAD": "prefill_logits",
}


class PytorchPlanner(FrameworkPlanner):
    name = "pytorch"
    families = ("arc", "cpu", "nvidia")
    signatures = SIGNATURES
    runs_hybrids = True

    def compute_dtype(self, config: Config) -> str:
        """The format of the activations, and of the tensors that stay unquantized."""
        if config["dtype"] in _FLOATS:
            return str(config["dtype"])
        # On a CPU, the quantized kernels of ipex-llm compute only in fp32.
        return "fp32" if self.subject.device.is_cpu and not is_stock(config) else self._half

    @property
    def _half(self) -> str:
        device = self.subject.device
        return "bf16" if device.family != "arc" and device.multiplies("bf16") else "fp16"

    @property
    def _can_fuse_attention(self) -> bool:
        return self.model.config["model_type"] not in _WITHOUT_FUSED_ATTENTION

    def knobs(self) -> Sequence[Knob]:
        """Only `dtype` and `loader` change what is saved; the rest is chosen when the model runs."""
        device, stored = self.subject.device, self.checkpoint_dtype
        as_stored = stored and device.family != "arc" and device.multiplies(stored)
        return [
            shared_knob(
                "dtype",
                default=stored if as_stored else self._half,
                choices=(*_FLOATS, "int8", "nf4", *_ONLY_IN_IPEX_LLM),
            ),
            Knob(
                "loader",
                "the library that loads and quantizes the weights",
                lambda config: "ipex-llm" if config["dtype"] in _ONLY_IN_IPEX_LLM else "bitsandbytes",
                ("bitsandbytes", "ipex-llm"),
            ),
            shared_knob("kv_dtype", default=self.compute_dtype, choices=(*_FLOATS, "fp8"), compile_time=False),
            shared_knob("batch_size", compile_time=False),
            shared_knob("tp_degree", choices=(1,), compile_time=False),
            shared_knob(
                "attention",
                default="fused" if self._can_fuse_attention else "plain",
                compile_time=False,
                active=is_stock,
            ),
            shared_knob("prefill_logits", compile_time=False),
            shared_knob("prefill_chunk", compile_time=False, active=is_stock),
            Knob("static_cache", "allocate the KV cache once", False, _SWITCH, compile_time=False, active=is_stock),
            Knob(
                "torch_compile",
                "compile the decoding step, which needs the static cache",
                False,
                _SWITCH,
                compile_time=False,
                active=lambda config: config["static_cache"] and config["dtype"] in _FLOATS,
            ),
            *(
                [shared_knob("num_cores", default=self.subject.machine.cores, compile_time=False)]
                if device.is_cpu
                else []
            ),
        ]

    def recommended_space(self) -> Mapping[str, Any]:
        device, prompt = self.subject.device, self.subject.workload.hardest.input_tokens
        space: dict[str, Any] = {
            "dtype": [self._half, "int8", "nf4"],
            "batch_size": {"low": 1, "high": 32 if device.is_cpu else 256, "log": True},
            "attention": ["plain", "fused"] if self._can_fuse_attention else "plain",
            "prefill_chunk": [0, *(chunk for chunk in (512, 2048) if chunk < prompt)],
            "static_cache": list(_SWITCH),
        }
        if device.is_cpu:
            cores = self.subject.machine.cores
            return space | {"dtype": ["fp32", "bf16", "nf4"], "num_cores": sorted({max(1, cores // 2), cores})}
        if device.family == "arc":
            space["env"] = {IMMEDIATE_LISTS: [None, "1"], "SYCL_CACHE_PERSISTENT": "1"}
        return space | {"torch_compile": list(_SWITCH)}

    def baseline_defaults(self) -> Config:
        """Puts the shell's value of this variable into the baseline. Workers do not inherit it."""
        inherited = os.environ.get(IMMEDIATE_LISTS) if self.subject.device.family == "arc" else None
        return {IMMEDIATE_LISTS: inherited} if inherited else {}

    def why_model_is_unsupported(self) -> list[str]:
        reasons, model_type = super().why_model_is_unsupported(), self.model.config["model_type"]
        if self.model.config.get("text_config") and model_type not in (*LOADED_WHOLE, *LOADED_AS_TEXT):
            reasons.append(f"transformers cannot load the multimodal {model_type} as a causal language model")
        return reasons

    def why_illegal(self, config: Config) -> list[str]:
        reasons = self.why_device_refuses(self.compute_dtype(config), config["tp_degree"])
        reasons += self.why_settings_are_void(config, _KNOB_OF_VARIABLE)
        if as_text(config.get("IPEX_LLM_PERFORMANCE_MODE")) == "1":
            reasons.append("IPEX_LLM_PERFORMANCE_MODE guesses tokens from the prompt, and the measured ones are random")
        if config["attention"] == "fused" and not self._can_fuse_attention:
            reasons.append(f"{self.model.config['model_type']} has no fused attention")
        if config.get("num_cores", 0) > (cores := self.subject.machine.threads):
            reasons.append(f"num_cores is {config['num_cores']}, and this machine has {cores}")
        return reasons + self._why_loader_refuses(config) + self._why_an_allocation_fails(config)

    def _why_loader_refuses(self, config: Config) -> list[str]:
        device, dtype, kv_dtype, reasons = self.subject.device, config["dtype"], config["kv_dtype"], []
        if is_stock(config) and dtype in _ONLY_IN_IPEX_LLM:
            reasons.append(f"{dtype} needs the loader ipex-llm")
        if not is_stock(config) and device.family == "nvidia":
            reasons.append(f"ipex-llm, the loader of {dtype} here, does not run on {device.name}")
        if not is_stock(config) and device.is_cpu and dtype in ("nf4", "fp8"):
            reasons.append(f"ipex-llm cannot run {dtype} on a CPU")
        if not is_stock(config) and dtype == "fp32":
            reasons.append("ipex-llm has no fp32 weights")
        if not is_stock(config) and self.known_shape and self.known_shape.states:
            reasons.append(f"ipex-llm cannot run the recurrent layers of {self.family}")
        if kv_dtype == "fp8" and (is_stock(config) or device.family != "arc"):
            reasons.append("an fp8 cache needs the loader ipex-llm, on Arc")
        if kv_dtype not in ("fp8", self.compute_dtype(config)):
            reasons.append(f"with {dtype} weights the cache is {self.compute_dtype(config)}, not {kv_dtype}")
        return reasons

    def _why_an_allocation_fails(self, config: Config) -> list[str]:
        device = self.subject.device
        if not device.max_allocation_bytes or not (profile := self.memory_profile(config)):
            return []
        largest = profile.largest_allocation
        if largest.size_bytes <= device.max_allocation_bytes:
            return []
        needed, cap = format_size(largest.size_bytes), format_size(device.max_allocation_bytes)
        return [f"one allocation ({largest.what}) takes {needed}, and {device.name} refuses any of {cap} or more"]

    def library_memory_profile(self, config: Config) -> MemoryProfile:
        subject, loads_towers = self.subject, self.model.config["model_type"] in LOADED_WHOLE
        dtype = self.compute_dtype(config)
        return memory_profile(self.shape, subject.device, subject.workload, config, dtype, loads_towers=loads_towers)


def is_stock(config: Config) -> bool:
    """Whether transformers' own layers and caches run, which ipex-llm replaces."""
    return bool(config["loader"] == "bitsandbytes")


# The memory that a transformers model takes on a card, or that its whole process takes on a CPU.

_IPEX_LLM_FORMATS = {
    **dict.fromkeys(("nf4", "int4"), NumberFormat(4, scale_bytes=2, block=64)),
    **dict.fromkeys(("int8", "fp8"), NumberFormat(8, scale_bytes=4, block=64)),
}
_IPEX_LLM_SPARE_TOKENS, _IPEX_LLM_SPARE_FP8_TOKENS = 256, 512
# Margins for the allocator, which keeps freed blocks that the next size does not fit in.
_LEAST_ACTIVATIONS, _MOST_ACTIVATIONS, _MOST_GROWING_CACHE = 0.6, 2, 1.5


def memory_profile(
    shape: ModelShape, device: Device, workload: Workload, config: Config, compute_dtype: str, *, loads_towers: bool
) -> MemoryProfile:
    layout = replace(_layout(shape, config), float_bytes=float_bytes(compute_dtype), loads_towers=loads_towers)
    context, prompt = workload.context, workload.hardest.input_tokens
    if config["loader"] == "ipex-llm":
        context += _IPEX_LLM_SPARE_FP8_TOKENS if config["kv_dtype"] == "fp8" else _IPEX_LLM_SPARE_TOKENS
    prefill = Prefill.usual(layout, config, prompt)
    prefill = replace(
        prefill,
        attended=context if config["static_cache"] else prompt,
        stores_mask=prefill.stores_scores or prefill.tokens < prompt,
        stream_copies=4,  # transformers updates no hidden state in place
        score_bytes=4,  # softmax runs in fp32
    )
    runtime, weights = overheads("compile_backends.pytorch")[device.family], _weights(layout)
    if device.is_cpu:
        runtime += _quantizer_overhead(layout, config)
        weights = replace(weights, low=weights.low - _only_looked_up(layout))
    kv_cache, activations = (
        _kv_cache(layout, config, workload.context, context),
        _activations(prefill, workload.context),
    )
    return decoder_profile(
        prefill, context, weights=weights, kv_cache=kv_cache, activations=activations, runtime=runtime
    )


def _layout(shape: ModelShape, config: Config) -> Layout:
    layout = Layout.usual(shape, config)
    if config["loader"] == "bitsandbytes":
        # bitsandbytes converts every `nn.Linear` but the head, and transformers stacks experts in plain tensors.
        return replace(layout, quantized=LAYER_MATRICES - {Role.EXPERT})
    weight_format = _IPEX_LLM_FORMATS.get(config["dtype"], layout.weight_format)
    return replace(layout, weight_format=weight_format, quantized=LAYER_MATRICES | {Role.HEAD}, caches_latents=False)


def _weights(layout: Layout) -> Span:
    # Older releases of transformers have an `nn.Linear` for each expert, so their experts are quantized too.
    least = replace(layout, quantized={*layout.quantized, Role.EXPERT})
    return Span(least.weight_bytes, layout.weight_bytes, layout.weight_bytes)


def _only_looked_up(layout: Layout) -> int:
    """The weights are a mapped file, and an embedding's rows take memory only once they are read."""
    shape = layout.shape
    return 0 if shape.tied_embedding else shape.vocabulary * shape.hidden * layout.float_bytes


def _quantizer_overhead(layout: Layout, config: Config) -> Span:
    """The quantization library's own memory. With AVX-512 BF16, bitsandbytes also keeps a repacked copy of NF4."""
    if not layout.weight_format.scale_bytes:
        return Span.exactly(0)
    library = overheads("compile_backends.pytorch")["quantizer"]
    if (config["loader"], config["dtype"]) != ("bitsandbytes", "nf4"):
        return library
    matrices = (tensor for tensor in layout.shape.distinct_tensors if tensor.role in layout.quantized)
    packed = sum(layout.weight_format.size_bytes(m.rows, m.columns) * m.copies for m in matrices)
    return library + Span(0, packed if _repacks() else 0, packed)


@functools.cache
def _repacks() -> bool:
    return has_cpu_feature("avx512_bf16")


def _kv_cache(layout: Layout, config: Config, used: int, allocated: int) -> Span:
    batch = config["batch_size"]
    likely = layout.cache_bytes(batch, allocated, within_windows=True)
    if config["static_cache"]:
        return Span.exactly(likely)
    # A sliding layer keeps a view of the whole prompt until the first token is decoded.
    most = round(layout.cache_bytes(batch, allocated) * _MOST_GROWING_CACHE)
    return Span(layout.cache_bytes(batch, used, within_windows=True), likely, most)


def _activations(prefill: Prefill, context: int) -> Span:
    """A growing cache is not yet full during prefill, so the activations can use the memory that it takes later."""
    layout = prefill.layout
    full, so_far = (layout.cache_bytes(prefill.batch, n, within_windows=True) for n in (context, prefill.attended))
    span, room = Span.around(prefill.peak_bytes, _LEAST_ACTIVATIONS, _MOST_ACTIVATIONS), full - so_far
    matrices = (tensor for tensor in layout.shape.distinct_tensors if tensor.role in layout.quantized)
    unpacked = max(m.rows * m.columns for m in matrices) * layout.float_bytes if layout.weight_format.scale_bytes else 0
    return Span(max(0, span.low - room), max(0, span.likely - room), span.high) + Span(0, unpacked, 2 * unpacked)
