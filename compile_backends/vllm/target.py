"""A model on one device under one release of vLLM, and the defaults that a plain `vllm serve` has there."""

import functools
from dataclasses import dataclass

from compile_backends.plugin import Config, Device, ModelShape, Subject
from compile_backends.vllm.flags import flag_options
from compile_backends.vllm.platforms import PLATFORMS, Platform, Release
from search_spaces.knobs import format_name
from search_spaces.shapes.fields import Fields, language_model
from search_spaces.shapes.shape import Role
from search_spaces.units import GIB

GPU_FAMILIES = ("nvidia", "amd", "arc")  # they share vLLM's own GPU worker
FLOATS = ("bf16", "fp16", "fp32")
_LENGTH_WITHOUT_POSITIONS = 2048  # what vLLM assumes of a model whose config gives no length


@dataclass(frozen=True)
class Target:
    subject: Subject
    shape: ModelShape
    release: Release

    @property
    def device(self) -> Device:
        return self.subject.device

    @property
    def family(self) -> str:
        return self.device.family

    @property
    def platform(self) -> Platform:
        return PLATFORMS[self.family]

    @property
    def is_gpu(self) -> bool:
        return self.family in GPU_FAMILIES

    @property
    def capacity(self) -> int:
        """The bytes that vLLM may use on one device."""
        return min(self.subject.memory_limit_bytes or self.device.memory_bytes, self.device.memory_bytes)

    @functools.cached_property
    def fields(self) -> Fields:
        """The config of the language model."""
        return language_model(self.subject.model.config if self.subject.model else {})

    @functools.cached_property
    def expert_width(self) -> int:
        """The inner width of one routed expert; 0 for a model that has none."""
        sides = ((t.rows, t.columns) for t in self.shape.tensors if t.role == Role.EXPERT)
        return next((columns if rows == self.shape.hidden else rows for rows, columns in sides), 0)

    @property
    def has_experts(self) -> bool:
        return self.expert_width > 0

    @property
    def experts_per_token(self) -> int:
        return self.fields.size("num_experts_per_tok", 1)

    @property
    def compute_capability(self) -> int:
        """An NVIDIA GPU's, such as 90 for an H100. It is 0 for any other device."""
        digits = "".join(filter(str.isdigit, self.device.architecture))
        return int(digits) if self.family == "nvidia" and digits else 0

    @property
    def floats(self) -> tuple[str, ...]:
        """The formats of activations that vLLM accepts on this device."""
        lacks_bf16 = 0 < self.compute_capability < 80 or self.device.architecture == "xe-hpg"
        return tuple(name for name in self.platform.floats if not (lacks_bf16 and name == "bf16"))

    @property
    def checkpoint_float(self) -> str | None:
        config = self.subject.model.config if self.subject.model else {}
        places = (config, self.fields.config)
        names = (place.get(key) for place in places for key in ("dtype", "torch_dtype"))
        return next((format_name(str(name)) for name in names if name), None)

    @property
    def plain_dtype(self) -> str:
        """The checkpoint's 16-bit format if the device has it. vLLM never keeps fp32 unless it is told to."""
        own = self.checkpoint_float
        return own if own and own != "fp32" and own in self.floats else self.floats[0]

    def activations(self, config: Config) -> str:
        """The format of the activations: that of the weights, unless they are quantized."""
        if config["dtype"] in FLOATS:
            return str(config["dtype"])
        return str(config.get("activation_dtype", self.plain_dtype))

    @property
    def model_length(self) -> int:
        return self.shape.max_positions or _LENGTH_WITHOUT_POSITIONS

    @property
    def _is_large_gpu(self) -> bool:
        return self.is_gpu and self.device.memory_bytes >= 70 * GIB and self.compute_capability != 80

    def plain_batch_size(self, config: Config) -> int:
        size = 128 * devices_of(config) if self.device.is_cpu else 1024 if self._is_large_gpu else 256
        size *= _batch_factor(config)
        return int(min(size, config.get("max_num_batched_tokens", size)))

    def plain_batched_tokens(self, config: Config) -> int:
        tokens = 2048 * devices_of(config) if self.device.is_cpu else 2048
        if self._is_large_gpu:
            tokens = 16384 if self.device.memory_bytes >= 160 * GIB and self.release >= (0, 32) else 8192
        tokens *= _batch_factor(config)
        if not config["enable_chunked_prefill"]:
            tokens = max(tokens, config["max_model_len"])
        return int(min(tokens, config["batch_size"] * config["max_model_len"]))

    @property
    def plain_block_size(self) -> int:
        return self.platform.block_size or (64 if self.release >= (0, 34) else 16)

    @property
    def sizes_pool_after_warm_up(self) -> bool:
        """Whether vLLM has its extensible KV cache, which takes what is really left once the graphs are captured."""
        return self.family in ("nvidia", "amd") and self.release >= (0, 34)

    @property
    def plain_utilization(self) -> float:
        return 1.0 if self.sizes_pool_after_warm_up else 0.92 if self.release >= (0, 20) else 0.9


def devices_of(config: Config) -> int:
    """The devices that one replica takes."""
    groups = config.get("pipeline_parallel_size", 1) * config.get("data_parallel_size", 1)
    prefill_groups = flag_options(config).get("prefill-context-parallel-size")
    return int(config["tp_degree"] * groups * (prefill_groups if isinstance(prefill_groups, int) else 1))


def _batch_factor(config: Config) -> int:
    return 2 if flag_options(config).get("performance-mode") == "throughput" else 1


def captures_graphs(config: Config) -> bool:
    return not config["enforce_eager"] and config["optimization_level"] > 0
