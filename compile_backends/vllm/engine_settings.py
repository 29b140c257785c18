"""Turns a config into the options and environment variables of `vllm serve`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compile_backends.plugin import Config, Knob, Space, Subject, variables
from compile_backends.vllm.target import (
    ALLOW_LONG_VARIABLE,
    FLOATS,
    Target,
    flag_options,
    is_stretched,
    merged,
    plain_length,
    speculation_of,
)
from search_spaces.knobs import KnobValue, as_text
from search_spaces.study_file.space_parser import parse_choice, parse_space

# The knobs that are one option of `vllm serve` each, with that option's name.
OPTION_OF_KNOB = {"batch_size": "max-num-seqs", "block_seq_stride": "block-size", "tp_degree": "tensor-parallel-size"}


OPTION_OF_KNOB |= {
    name: name.replace("_", "-")
    for name in (
        *("max_model_len", "max_num_batched_tokens", "enable_chunked_prefill", "long_prefill_token_threshold"),
        *("pipeline_parallel_size", "data_parallel_size", "enable_expert_parallel"),
        *("async_scheduling", "attention_backend"),
        *("enable_prefix_caching", "gpu_memory_utilization", "kv_cache_memory_bytes"),
        *("enforce_eager", "optimization_level", "max_cudagraph_capture_size"),
    )
}
VARIABLE_OF_KNOB = {
    "bucketing_strategy": "VLLM_BUCKETING_STRATEGY",
    "graph_reserved_mem": "VLLM_GRAPH_RESERVED_MEM",
    "kv_cap_fraction": "VLLM_NEURON_KV_GMU_BUDGET_CAP_FRACTION",
}
_TORCH_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
# Left out, these are the same on every release, device and model. To name one would only change how vLLM starts.
_SURE_DEFAULTS = ("tp_degree", "pipeline_parallel_size", "data_parallel_size", "max_model_len")
_LONGEST_NGRAM, _SHORTEST_NGRAM = 4, 2
_METHODS = {"draft": "draft_model"}  # where vLLM has another name for a kind of speculation
_SMALLEST_CONTEXT_BUCKET = 128


@dataclass(frozen=True)
class StudyChoices:
    """The knobs that a study names. Their values are passed even where they seem to be vLLM's defaults."""

    space: Space
    stated: Config  # what the study's `baseline` sets
    recommended: Space

    @staticmethod
    def of(subject: Subject, knobs: Sequence[Knob], recommended: Mapping[str, Any]) -> "StudyChoices":
        space = parse_space(knobs, subject.space or recommended)
        own = space.dimensions.keys() - {knob.name for knob in knobs}
        stated = parse_choice(knobs, subject.baseline, "baseline", list(own))
        return StudyChoices(space, stated, parse_space(knobs, recommended))

    def values_of(self, name: str) -> list[KnobValue]:
        return [*self.space.dimensions.get(name, ()), *([self.stated[name]] if name in self.stated else [])]

    def named_for(self, config: Config) -> set[str]:
        """The baseline stands for today's command or a plain `vllm serve`, so it gets only what the user wrote."""
        searched = self.space.dimensions
        if not self._is_baseline(config):
            return {*self.stated, *searched}
        if self.stated:
            return set(self.stated)
        return {name for name, values in searched.items() if values != self.recommended.dimensions.get(name)}

    def _is_baseline(self, config: Config) -> bool:
        # A baseline that is too big for one device is split over more.
        baseline = self.space.complete({"tp_degree": config["tp_degree"], **self.stated})
        return all(config.get(knob.name, baseline[knob.name]) == baseline[knob.name] for knob in self.space.knobs)


def engine_options(target: Target, knobs: Sequence[Knob], config: Config, named: Collection[str]) -> dict[str, Any]:
    """The `named` knobs are passed even at what we take for vLLM's default, which a model or a kernel may change."""
    changed = _changed(target, knobs, config)
    is_set = [knob.name for knob in knobs if config.get(knob.name) is not None and knob.active(config)]
    passed = {*changed, *(name for name in is_set if name in named and name not in _SURE_DEFAULTS)}
    options = _formats(target, config, passed)
    options |= {option: config[name] for name, option in OPTION_OF_KNOB.items() if name in passed}
    if speculation_of(config) != "none":
        options["speculative-config"] = _speculative_config(target, config)
    if size := config.get("kv_offloading_size"):
        options["kv-offloading-size"] = size
    if target.family == "neuron" and (buckets := _neuron_buckets(config, changed)):
        options["additional-config"] = {"neuron_config": buckets}
    if target.family == "qaic" and (compiler := _qaic_compiler(changed)):
        options.pop("tensor-parallel-size", None)  # the plugin slices a model by the length of `device_group`
        options["additional-config"] = {"override_qaic_config": compiler}
    return dict(merged(options, flag_options(config)))


def engine_variables(target: Target, knobs: Sequence[Knob], config: Config) -> dict[str, str | None]:
    changed = _changed(target, knobs, config)
    ours = {variable: as_text(changed[name]) for name, variable in VARIABLE_OF_KNOB.items() if name in changed}
    if target.device.is_cpu:  # by default vLLM keeps a core idle, which is half of a small machine
        ours["VLLM_CPU_NUM_OF_RESERVED_CPU"] = "0"
    if is_stretched(target, config):
        ours[ALLOW_LONG_VARIABLE] = "1"
    if "AITER" in str(config.get("attention_backend")):
        ours["VLLM_ROCM_USE_AITER"] = "1"
    theirs = variables(config, knobs)
    return {**theirs, **ours, **{name: value for name, value in theirs.items() if value is not None}}


def _changed(target: Target, knobs: Sequence[Knob], config: Config) -> dict[str, Any]:
    """The knobs whose values a plain `vllm serve` would not have."""
    unlike_ours = {
        "max_model_len": plain_length(target, config) if target.shape.max_positions else None,
        "kv_cache_memory_bytes": None,
        "gpu_memory_utilization": target.plain_utilization,
    }
    plain = {k.name: unlike_ours[k.name] if k.name in unlike_ours else k.default_in(config) for k in knobs}
    return {name: config[name] for name, value in plain.items() if config.get(name, value) != value}


def _formats(target: Target, config: Config, passed: Collection[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    is_passed = ("dtype" if config["dtype"] in FLOATS else "activation_dtype") in passed
    # On an Arc A-series card, vLLM refuses a bf16 checkpoint where it could convert it.
    if is_passed or target.device.architecture == "xe-hpg":
        options["dtype"] = _TORCH_NAMES[target.activations(config)]
    if config["dtype"] == "mx6":
        options["quantization"] = "mxfp6"
    elif config["dtype"] == "fp8" and target.family == "gaudi":
        options["quantization"] = "inc"
    elif config["dtype"] == "fp8":
        options["quantization"] = "fp8_per_tensor" if target.release >= (0, 32) else "fp8"
    if cache := target.platform.cache_formats.get(config["kv_dtype"]):
        options["kv-cache-dtype"] = cache
    return options


def _speculative_config(target: Target, config: Config) -> dict[str, Any]:
    method = speculation_of(config)
    fields = {"method": _METHODS.get(method, method), "num_speculative_tokens": config["num_speculative_tokens"]}
    if method == "ngram":
        return fields | {"prompt_lookup_max": _LONGEST_NGRAM, "prompt_lookup_min": _SHORTEST_NGRAM}
    if not config.get("draft_model"):
        return fields
    draft = target.subject.model_named(str(config["draft_model"]))
    return fields | {"model": draft.location} | ({"revision": draft.revision} if draft.revision else {})


def _neuron_buckets(config: Config, changed: Config) -> dict[str, list[int]]:
    limits = {"num_seqs_buckets": "batch_size", "num_batched_tokens_buckets": "max_num_batched_tokens"}
    buckets = {name: [config[limit]] for name, limit in limits.items() if name in changed}
    lengths = [_SMALLEST_CONTEXT_BUCKET << n for n in range(config["max_model_len"].bit_length())]
    shorter = [length for length in lengths if length < config["max_model_len"]]
    if shorter and "decode_context_length_buckets" in changed:
        buckets["decode_context_length_buckets"] = shorter
    return buckets


def _qaic_compiler(changed: Config) -> dict[str, Any]:
    compiler = {name: changed[name] for name in ("num_cores", "mos", "aic_enable_depth_first") if name in changed}
    if "prefill_chunk" in changed:
        compiler["prefill_seq_len"] = changed["prefill_chunk"]
    if "tp_degree" in changed:
        compiler["device_group"] = list(range(changed["tp_degree"]))
    return compiler
