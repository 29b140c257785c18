"""The knobs and rules of optimum-neuron 0.4."""

from collections.abc import Mapping, Sequence
from typing import Any

from compile_backends.neuron.compiler_options import CC_FLAGS, casts_to_fp8, why_refused
from compile_backends.neuron.memory import memory_profile
from compile_backends.neuron.signatures import SIGNATURES
from compile_backends.plugin import Config, FieldError, FrameworkPlanner, Knob, MemoryProfile, Space, shared_knob

MODEL_TYPES = ("granite", "llama", "llama4_text", "mixtral", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3")
INSTANCE_TYPES = ("inf2", "trn1", "trn1n", "trn2")
_FUSED_BY_DEFAULT = ("granite", "llama", "phi3", "qwen3", "smollm3")
_CONFLICT = "num_cores is the older name of tp_degree here"
_USUAL_TP_DEGREES = (1, 2, 4, 8, 12, 16, 24, 32, 64)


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
