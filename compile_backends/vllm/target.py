"""A model on one device under one release of vLLM: the study's `flags`, and the defaults of a plain `vllm serve`."""

import functools
import json
from dataclasses import dataclass, replace
from typing import Any

from compile_backends.plugin import Config, Device, ModelShape, Subject, shape_of
from compile_backends.vllm.platforms import PLATFORMS, Release, VllmPlatform
from search_spaces.knobs import format_name, is_flag
from search_spaces.shapes.fields import Fields, language_model, read_positions
from search_spaces.shapes.shape import Role
from search_spaces.units import GIB

GPU_FAMILIES = ("nvidia", "amd", "arc")  # they share vLLM's own GPU worker
FLOATS = ("bf16", "fp16", "fp32")
_LENGTH_WITHOUT_POSITIONS = 2048  # what vLLM assumes of a model whose config gives no length


def flag_options(config: Config) -> dict[str, Any]:
    """The flags as keys and values of a config file. JSON, and a name with dots, become a mapping."""
    options: dict[str, Any] = {}
    for flag in sorted(name for name, value in config.items() if is_flag(name) and value is not None):
        option, *fields = flag.lstrip("-").split(".")
        options = merged(options, nested([option.replace("_", "-"), *fields], _json_or_text(config[flag])))
    return options


def flag_field(config: Config, option: str, field: str) -> Any:
    """A field of a flag that holds JSON. None if it is not set."""
    value = flag_options(config).get(option)
    return value.get(field) if isinstance(value, dict) else None


def nested(keys: list[str], value: Any) -> Any:
    return functools.reduce(lambda inner, key: {key: inner}, reversed(keys), value)


def merged(ours: Any, theirs: Any) -> Any:
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return theirs
    return ours | {key: merged(ours.get(key), value) for key, value in theirs.items()}


def _json_or_text(value: Any) -> Any:
    try:
        return json.loads(value) if str(value).lstrip().startswith(("{", "[")) else value
    except ValueError:
        return value  # vLLM says what is wrong with it


@dataclass(frozen=True)
class Target:
    subject: Subject
    shape: ModelShape
    release: Release
    checkpoint: str | None = None  # the name of the weights that stand in for the study's model

    def loading(self, config: Config) -> "Target":
        """With the config's `checkpoint` as the model. Raises InputError if that cannot be found or sized."""
        if not (name := config.get("checkpoint")) or name == self.checkpoint:
            return self
        if name not in self._checkpoints:
            model = self.subject.model_named(str(name))
            self._checkpoints[name] = Target(replace(self.subject, model=model), shape_of(model), self.release, name)
        return self._checkpoints[name]

    @functools.cached_property
    def _checkpoints(self) -> dict[str, "Target"]:
        return {}

    @property
    def device(self) -> Device:
        return self.subject.device

    @property
    def family(self) -> str:
        return self.device.family

    @property
    def platform(self) -> VllmPlatform:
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
    def mtp_layers(self) -> int:
        """Those of the model's own head for guessing tokens ahead; 0 if it has none."""
        own = self.fields.size("num_nextn_predict_layers", 0) or self.fields.size("mtp_num_hidden_layers", 0)
        return own or int(self.shape.family == "qwen3_next")  # its config does not mention the one that it has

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


def speculation_of(config: Config) -> str:
    """By the knobs. Without `speculation`, a count of tokens means n-grams."""
    return str(config.get("speculation", "ngram")) if config.get("num_speculative_tokens") else "none"


def offloaded_cache_bytes(config: Config) -> int:
    size = config.get("kv_offloading_size") or flag_options(config).get("kv-offloading-size")
    return round(size * GIB) * int(config.get("data_parallel_size", 1)) if isinstance(size, int | float) else 0


def _batch_factor(config: Config) -> int:
    return 2 if flag_options(config).get("performance-mode") == "throughput" else 1


def captures_graphs(config: Config) -> bool:
    return not config["enforce_eager"] and config["optimization_level"] > 0


# How long a sequence vLLM lets a model take, with the flags that change the model's config.

ALLOW_LONG_VARIABLE = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


def plain_length(target: Target, config: Config) -> int:
    """The `max_model_len` of a `vllm serve` that is given none."""
    fields = _overridden(target, config)
    if not (positions := read_positions(fields)):
        return target.model_length
    if positions.rope_type in ("longrope", "su") and fields["original_max_position_embeddings"]:
        return fields.size("original_max_position_embeddings")
    if flag_options(config).get("disable-sliding-window") is True:
        return min(positions.scaled, fields.size("sliding_window", positions.scaled))
    return positions.scaled


def longest_length(target: Target, config: Config) -> int | None:
    """The largest `max_model_len` that may be asked for. None if there is no limit."""
    positions = read_positions(_overridden(target, config))
    is_lifted = str(config.get(ALLOW_LONG_VARIABLE)).lower() in ("1", "true")
    return positions.longest if positions and not is_lifted else None


def is_stretched(target: Target, config: Config) -> bool:
    """Whether only YaRN reaches `max_model_len`. vLLM does not count YaRN, so it must be told to allow that."""
    positions = read_positions(_overridden(target, config))
    return bool(positions and positions.scaled < config["max_model_len"] <= (longest_length(target, config) or 0))


def _overridden(target: Target, config: Config) -> Fields:
    overrides = flag_options(config).get("hf-overrides")
    if not isinstance(overrides, dict):
        return target.fields
    own = dict(target.fields.config)
    given = dict(language_model(overrides).config)
    if "rope_scaling" in given:  # the older name, which the config's own `rope_parameters` must not hide
        own.pop("rope_parameters", None)
    return Fields(merged(own, given))
