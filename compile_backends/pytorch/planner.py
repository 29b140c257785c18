"""The knobs and rules of transformers with bitsandbytes, and of ipex-llm."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from compile_backends.plugin import Config, FrameworkPlanner, Knob, MemoryProfile, shared_knob
from compile_backends.pytorch.memory import memory_profile
from compile_backends.pytorch.signatures import SIGNATURES
from search_spaces.knobs import as_text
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
