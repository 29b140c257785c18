"""The knobs and rules of optimum-neuron 0.4, and the compiler options and memory that a config leads to."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from compile_backends.neuron.runtime import flags
from compile_backends.neuron.signatures import SIGNATURES
from compile_backends.plugin import (
    Config,
    FieldError,
    FrameworkPlanner,
    Knob,
    MemoryProfile,
    ModelShape,
    Space,
    Span,
    Workload,
    flag_arguments,
    shared_knob,
)
from compile_backends.runtime.cards.neuron import VISIBLE
from search_spaces.arithmetic import ceil_div, round_up
from search_spaces.knobs import as_text
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import Layout
from search_spaces.memory.profile import overheads
from search_spaces.units import MIB

MODEL_TYPES = ("granite", "llama", "llama4_text", "mixtral", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3")
INSTANCE_TYPES = ("inf2", "trn1", "trn1n", "trn2")
_FUSED_BY_DEFAULT = ("granite", "llama", "phi3", "qwen3", "smollm3")
_CONFLICT = "num_cores is the older name of tp_degree here"
_USUAL_TP_DEGREES = (1, 2, 4, 8, 12, 16, 24, 32, 64)

CC_FLAGS = "NEURON_CC_FLAGS"
RUN_TIME_PREFIX = "NEURON_RT_"
# These options belong to the SDK's cache, and the compiler itself does not accept them.
_CACHE_OPTIONS = ("--cache_dir", "--no_cache", "--no-cache", "--retry_failed_compilation")
_SET_BY = {
    **dict.fromkeys(["--target", "--lnc", "NEURON_PLATFORM_TARGET_OVERRIDE"], "the study's device"),
    **dict.fromkeys([VISIBLE, "NEURON_RT_NUM_CORES"], "tp_degree"),
    **dict.fromkeys(["--output", "--framework", "BASE_COMPILE_WORK_DIR", "NEURON_COMPILE_CACHE_URL"], "tuner"),
}

_SCRATCHPAD_PAGE, _NEWER_SCRATCHPAD_PAGE = 512 * MIB, 64 * MIB


class NeuronPlanner(FrameworkPlanner):
    name = "neuron"
    families = ("neuron",)
    flag_prefixes = ("-O", "--optlevel", "--model-type", "--auto-cast", "--tensorizer-", "--internal-")
    signatures = SIGNATURES

    def knobs(self) -> Sequence[Knob]:
        """The defaults are the library's: the checkpoint's dtype, on all cores."""
        all_cores = max(self.tp_degrees(_USUAL_TP_DEGREES), default=1)
        return [
            shared_knob("dtype", default=self.checkpoint_dtype or "bf16", choices=("bf16", "fp16", "fp32")),
            shared_knob("batch_size"),
            shared_knob("num_cores", help="the older name of tp_degree", default=None),
            shared_knob("tp_degree", default=lambda config: config["num_cores"] or all_cores),
            Knob(
                "projections",
                "whether Q, K and V are one matrix",
                "fused" if self.family in _FUSED_BY_DEFAULT and self._can_fuse else "separate",
                ("separate", "fused"),
            ),
            Knob(
                "sampling",
                "where the next token is picked",
                self._usual_sampling,
                ("host", "device"),
            ),
        ]

    def recommended_space(self) -> Mapping[str, Any]:
        return {
            "dtype": ["bf16", "fp16"],
            "batch_size": {"low": 1, "high": 64, "log": True},
            "tp_degree": self.tp_degrees(_USUAL_TP_DEGREES),
            "projections": ["separate", "fused"] if self._can_fuse else ["separate"],
            "sampling": ["host", "device"],
            "env": {CC_FLAGS: [None, "-O1", "-O3"]},
        }

    def standard_knobs(self, config: Config) -> Config:
        return {name: value for name, value in config.items() if name != "num_cores"}

    def lossy_settings(self, config: Config) -> list[str]:
        may_overflow = config["dtype"] == "fp16" and self.checkpoint_dtype in ("bf16", "fp32")
        return [*super().lossy_settings(config), *(["dtype"] if may_overflow else [])]

    def why_chip_is_unsupported(self) -> str | None:
        if (chip := self.subject.device.architecture) in INSTANCE_TYPES:
            return None
        return f"optimum-neuron compiles only for {', '.join(INSTANCE_TYPES)}, not for {chip}"

    def why_model_is_unsupported(self) -> list[str]:
        reasons = super().why_model_is_unsupported()
        if chip := self.why_chip_is_unsupported():
            reasons.append(chip)
        # Llama 4 is the only multimodal model in which the library finds the language model's weights.
        if (model_type := self.model.config["model_type"]) not in (*MODEL_TYPES, "llama4"):
            reasons.append(f"model_type {model_type!r} is not one of {', '.join(MODEL_TYPES)}")
        return reasons

    def check_study(self, space: Space, baseline: Config) -> None:
        older, newer = (set(space.dimensions.get(name, ())) for name in ("num_cores", "tp_degree"))
        if older and newer and len(older | newer) > 1:
            raise FieldError(("space", "num_cores"), f"{_CONFLICT}: give only one of them")
        if baseline["num_cores"] not in (None, baseline["tp_degree"]):
            raise FieldError(("baseline", "num_cores"), f"{_CONFLICT}, and the two differ")

    def why_illegal(self, config: Config) -> list[str]:
        reasons = self.why_device_refuses(config["dtype"], config["tp_degree"])
        if config["num_cores"] not in (None, config["tp_degree"]):
            reasons.append(f"{_CONFLICT}, and the two differ")
        if config["sampling"] == "device" and self._device_sampling_is_broken(config):
            reasons.append(f"sampling on the device garbles {self.family} at tp_degree 2 with a batch")
        if config["projections"] == "fused" and not self._can_fuse:
            reasons.append("the library would compile fused projections for this model, and then not load its weights")
        if refused := why_refused(config):
            return reasons + refused
        if config["sampling"] == "device" and casts_to_fp8(config):
            reasons.append("casting to fp8 needs sampling on the host, where its quality can be measured")
        return reasons

    @property
    def _can_fuse(self) -> bool:
        """Whether the library can fuse Q, K and V, which it does only for some families and never with biases."""
        return self.family in (*_FUSED_BY_DEFAULT, "llama4_text") and not self.model.config.get("attention_bias")

    def _usual_sampling(self, config: Config) -> str:
        return "host" if self.family == "mixtral" or self._device_sampling_is_broken(config) else "device"

    def _device_sampling_is_broken(self, config: Config) -> bool:
        return self.family in ("qwen2", "qwen3") and config["tp_degree"] == 2 and config["batch_size"] > 1

    def library_memory_profile(self, config: Config) -> MemoryProfile:
        return memory_profile(self.shape, self.subject.workload, config)


def compiler_options(config: Config) -> flags.Options:
    """An option under `flags` overrides the same one in NEURON_CC_FLAGS. Raises ValueError if they cannot be parsed."""
    given = config.get(CC_FLAGS)
    in_variable = flags.parse([] if given is None else shlex.split(as_text(given)))
    own = flags.parse(flag_arguments({name: value for name, value in config.items() if value is not False}))
    return {name: words for name, words in (in_variable | own).items() if name not in _CACHE_OPTIONS}


def why_refused(config: Config) -> list[str]:
    try:
        options = compiler_options(config)
    except ValueError as error:
        return [f"the compiler's flags cannot be read: {error}"]
    taken = [name for name in _SET_BY if name in options or config.get(name) is not None]
    return [f"{name} is set by {_SET_BY[name]}" for name in taken]


def casts_to_fp8(config: Config) -> bool:
    return "fp8" in " ".join(compiler_options(config).get("--auto-cast-type", ()))


def kv_heads_on_a_core(shape: ModelShape, cores: int) -> int:
    """Unless the KV heads divide the cores or the reverse, each query head gets a copy, so more cores can need more."""
    if shape.kv_heads % cores == 0 or cores % shape.kv_heads == 0:
        return ceil_div(shape.kv_heads, cores)
    return ceil_div(shape.heads, cores)


def memory_profile(shape: ModelShape, workload: Workload, config: Config) -> MemoryProfile:
    cores, context, costs = config["tp_degree"], workload.context, overheads("compile_backends.neuron")
    layout = replace(Layout.usual(shape, config), kv_heads=kv_heads_on_a_core(shape, cores))
    # Prompts are padded to the whole context, and are prefilled one at a time in every family but Mixtral.
    batch = config["batch_size"] if shape.family == "mixtral" else 1
    prefill = Prefill(layout, batch=batch, tokens=context, attended=context, stores_scores=False, all_logits=False)
    scratchpad = Span(
        _NEWER_SCRATCHPAD_PAGE,
        round_up(prefill.peak_bytes, _SCRATCHPAD_PAGE),
        round_up(replace(prefill, stores_scores=True).peak_bytes, _SCRATCHPAD_PAGE),  # if the compiler does not tile
    )
    return decoder_profile(
        prefill,
        context,
        weights=Span.exactly(layout.weight_bytes).widened(0.99, 1.01),
        kv_cache=Span.exactly(layout.cache_bytes(config["batch_size"], context)),
        activations=scratchpad,
        runtime=costs["dma_rings"] + costs["code"] + (costs["collectives"] if cores > 1 else Span.exactly(0)),
    )
