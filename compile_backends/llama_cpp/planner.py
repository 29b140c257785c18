"""What is known of `llama-server` without installing it: its knobs, their rules, and the memory that they lead to."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from compile_backends.llama_cpp import formats, memory, todays_command
from compile_backends.llama_cpp.memory import MIB, SizedModel
from compile_backends.llama_cpp.options import (
    CHANGES_THE_MODEL,
    KNOB_OF_OPTION,
    MODEL_OPTIONS,
    SPECULATION_TYPES,
    long_name,
    why_impossible,
    why_left_out,
)
from compile_backends.plugin import (
    SPECULATION_GAINS,
    CommandLine,
    Config,
    FieldError,
    Gguf,
    InputError,
    Knob,
    MemoryProfile,
    Planner,
    RunningCommand,
    Section,
    Space,
    gguf_shape,
    shared_knob,
)

_NOT_GGUF = "it loads only GGUF files, which llama.cpp's convert_hf_to_gguf.py writes"
_PROMPT_CACHE_MIB = 8192  # llama-server's default
_SHARE_OF_A_HOST = 0.9  # of its memory that the defaults fill, unless the study has a limit
_MOST_SLOTS = 256
_VOCABULARY_DIFFERENCE = 128  # the most words by which a draft model's may differ
_SHARED_SPELLINGS = {"int8": "q8_0", "int4": "q4_0"}
_FEW_CORES = 4
_SLOWER_ON_A_CPU = 0.85
_USUAL_TYPES = ("q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0")


class LlamaCppOptions(Section):
    bin: str | None = None  # the folder with llama.cpp's programs, if they are not on the PATH


class LlamaCppPlanner(Planner):
    name = "llama-cpp"
    families = ("cpu", "nvidia", "amd", "arc")
    always_served = True
    loads_gguf = True
    Options = LlamaCppOptions

    @property
    def file(self) -> Gguf:
        if not self.model.gguf:
            raise InputError(f"the {self.name} backend cannot run {self.model.short_name}: {_NOT_GGUF}")
        return self.model.gguf

    @functools.cached_property
    def sized(self) -> SizedModel:
        return SizedModel(self.file, self.shape)

    def why_model_is_unsupported(self) -> list[str]:
        if not self.model.gguf:
            return [_NOT_GGUF]
        try:
            return [] if self.shape.max_positions else ["its header gives no length of context"]
        except InputError as error:
            return [str(error)]

    def knobs(self) -> Sequence[Knob]:
        types = formats.types_from(self.file)
        cache_types = tuple(formats.CACHE_BITS)
        run_time = functools.partial(Knob, compile_time=False)
        shared = functools.partial(shared_knob, compile_time=False)
        return [
            shared("checkpoint"),
            shared_knob(
                "dtype",
                help="the weights' type, by default the file's",
                default=lambda config: self.loaded_by(config).file.dtype,
                active=lambda config: not config.get("checkpoint"),
                choices=types,
                convert=_as_gguf_type,
            ),
            shared("batch_size", help="the server's slots", default=4, aliases=["parallel"]),
            shared("kv_dtype", choices=cache_types, aliases=["cache_type_k"], convert=_as_gguf_type),
            run_time(
                "cache_type_v", "the format of the cache's values", lambda config: config["kv_dtype"], cache_types
            ),
            run_time("kv_unified", "the slots share one cache", True, (False, True)),
            run_time("flash_attn", "fused attention", "auto", ("auto", False, True)),
            run_time(
                "max_num_batched_tokens", "tokens in one step, of all sequences (`--batch-size`)", 2048, minimum=1
            ),
            run_time("ubatch_size", "tokens of a step that are computed at once", 512, minimum=1),
            shared("num_cores", help="threads for decoding", default=self.subject.machine.cores, aliases=["threads"]),
            run_time("threads_batch", "threads for prompts and batches", lambda config: config["num_cores"], minimum=1),
            *self._speculation_knobs(),
            *([] if self.subject.device.is_cpu else self._offload_knobs()),
            run_time(
                "max_model_len", "tokens in the longest request that must fit", self._longest_that_fits, minimum=1
            ),
            run_time("cache_ram", "MiB of the host's memory for earlier prompts", self._prompt_cache_mib, minimum=0),
        ]

    def _speculation_knobs(self) -> Iterator[Knob]:
        yield shared_knob("speculation", choices=tuple(SPECULATION_TYPES), compile_time=False)
        yield shared_knob("draft_model", help="a small model with the same vocabulary", compile_time=False)
        yield shared_knob("num_speculative_tokens", compile_time=False)

    def _offload_knobs(self) -> Iterator[Knob]:
        count = self.subject.device.count
        meaning = "cards that share the model, here by whole layers"
        yield shared_knob("tp_degree", help=meaning, default=lambda _: count, compile_time=False)
        yield Knob(
            "n_cpu_moe",
            "layers whose experts stay on the host",
            self._fewest_host_experts,
            minimum=0,
            compile_time=False,
            active=lambda _: bool(self.file.fields.get("expert_count")),
        )
        yield Knob(
            "n_gpu_layers",
            "layers on the cards, the head included",
            self._most_layers,
            minimum=0,
            compile_time=False,
            convert=lambda given: self._all_layers if given in ("all", -2) else given,
        )

    @property
    def _all_layers(self) -> int:
        return int(self.file.fields["block_count"]) + 1

    @property
    def _room_bytes(self) -> float:
        device = self.subject.device
        return self.subject.memory_limit_bytes or device.memory_bytes * (_SHARE_OF_A_HOST if device.is_cpu else 1)

    def _most_bytes(self, config: Config) -> int:
        """The knobs that are not settled yet count as if they took no room from this one."""
        unsettled = {"n_gpu_layers": self._all_layers, "max_model_len": self.subject.workload.context, "cache_ram": 0}
        return self.memory_profile({**unsettled, **config}).total.high

    def _first_that_fits(self, config: Config, knob: str, values: Iterable[int]) -> int:
        """The last of the values, if none does."""
        for value in values:
            if self._most_bytes({**config, knob: value}) <= self._room_bytes:
                break
        return value

    def _fewest_host_experts(self, config: Config) -> int:
        has_experts = self.file.fields.get("expert_count")
        return self._first_that_fits(config, "n_cpu_moe", range(self._all_layers)) if has_experts else 0

    def _most_layers(self, config: Config) -> int:
        return self._first_that_fits(config, "n_gpu_layers", range(self._all_layers, -1, -1))

    def _longest_that_fits(self, config: Config) -> int:
        workload, own = self.subject.workload, self.shape.max_positions or 0
        halves = [own >> times for times in range(own.bit_length()) if own >> times > workload.context]
        return workload.max_context or self._first_that_fits(config, "max_model_len", [*halves, workload.context])

    def _prompt_cache_mib(self, config: Config) -> int:
        if not self.subject.device.is_cpu:
            return _PROMPT_CACHE_MIB
        left = (self._room_bytes - self._most_bytes({**config, "cache_ram": 0})) / MIB
        halves = (_PROMPT_CACHE_MIB >> times for times in range(_PROMPT_CACHE_MIB.bit_length()))
        return next((size for size in halves if size <= left), 0)

    def recommended_space(self) -> Mapping[str, Any]:
        """The type decides most, then the slots and speculation. The offload follows from each config's size."""
        subject, types = self.subject, formats.types_from(self.file)
        on_cpu, cores = subject.device.is_cpu, subject.machine.cores
        has_mtp = self.file.fields.get("nextn_predict_layers")
        wanted = [types[0], *_USUAL_TYPES, *["bf16"] * (on_cpu and subject.machine.has_bf16)]
        space: dict[str, list[Any]] = {
            "dtype": [each for each in types if each in wanted],
            "batch_size": [1, 2, 4, 8, 16, 32] if on_cpu else [4, 8, 16, 32, 64, 128],
            "kv_dtype": ["fp16", *([] if self._why_cache_cannot_be("q8_0") else ["q8_0"])],
            "flash_attn": ["auto", False],
            "max_num_batched_tokens": [128, 512, 2048] if on_cpu else [512, 2048],
            "ubatch_size": [512] if on_cpu else [512, 2048],
        }
        if subject.has_real_text or has_mtp:
            space["speculation"] = ["none", *["mtp"] * bool(has_mtp), *["ngram"] * subject.has_real_text]
            space["num_speculative_tokens"] = [2, 4, 8]
        if subject.workload.max_context:  # otherwise each slot would hold the model's whole context
            space["kv_unified"] = [True, False]
        if on_cpu and cores > _FEW_CORES:  # decoding is bound by memory, which fewer threads may saturate
            space |= {"num_cores": [cores // 2, cores], "threads_batch": sorted({cores, subject.machine.threads})}
        if not on_cpu:
            space["tp_degree"] = [n for n in range(1, subject.device.count + 1) if not subject.device.count % n]
        return {name: values for name, values in space.items() if len(values) > 1}

    def standard_knobs(self, config: Config) -> Config:
        return {**config, **{name: formats.nearest_shared_format(config[name]) for name in ("dtype", "kv_dtype")}}

    def expected_speedup(self, config: Config) -> float:
        """A CPU is short of arithmetic, which a quantized cache and wrong guesses both add to."""
        if not self.subject.device.is_cpu:
            return SPECULATION_GAINS[config["speculation"]]
        unpacks_cache = formats.CACHE_BITS[config["kv_dtype"]] < 16
        is_widened = config["dtype"] == "fp16" and self.subject.machine.has_bf16  # where bf16 would not be
        return math.pow(_SLOWER_ON_A_CPU, unpacks_cache + is_widened + (config["speculation"] != "none"))

    def lossy_settings(self, config: Config) -> list[str]:
        """The file as it was given is the reference, even if it is quantized. A draft's type changes no output."""
        caches = [name for name in ("kv_dtype", "cache_type_v") if config[name] not in ("fp16", "fp32")]
        if config.get("checkpoint"):
            return ["checkpoint", *caches]
        return caches if config["dtype"] == self.file.dtype else ["dtype", *caches]

    def check_study(self, space: Space, baseline: Config) -> None:
        for spelling in {**baseline, **space.dimensions}:
            if not (option := long_name(spelling)):
                continue
            section = "space" if spelling in space.dimensions else "baseline"
            if reason := _why_not_settable(option):
                raise FieldError((section,), f"{spelling} cannot be set: {reason}")
            values = {baseline.get(spelling), *space.dimensions.get(spelling, [None])[:2]}
            if CHANGES_THE_MODEL.fullmatch(option) and len(values) > 1:
                problem = "changes the model itself, which no score compares; give the space and the baseline one value"
                raise FieldError((section,), f"{spelling} {problem}")

    def why_illegal(self, config: Config) -> list[str]:
        reasons = [why for why in map(self._why_cache_cannot_be, {config["kv_dtype"], config["cache_type_v"]}) if why]
        if formats.CACHE_BITS[config["cache_type_v"]] < 16 and config["flash_attn"] is False:
            reasons.append("a cache with quantized values needs flash_attn")
        if config["batch_size"] > min(_MOST_SLOTS, config["max_num_batched_tokens"]):
            reasons.append(f"batch_size may be at most {_MOST_SLOTS}, and at most max_num_batched_tokens")
        if config["max_model_len"] < self.subject.workload.context:
            reasons.append(f"max_model_len is below the workload's {self.subject.workload.context:,} tokens")
        if config["speculation"] == "mtp" and not self.file.fields.get("nextn_predict_layers"):
            reasons.append("the file has no MTP head")
        if config["speculation"] == "draft" and not config["draft_model"]:
            reasons.append("speculation: draft needs a draft_model")
        try:
            if not self.loaded_by(config).shape.is_same_model(self.shape):
                reasons.append(f"the checkpoint {config['checkpoint']} is another model: its sizes differ")
            draft = self.draft_of(config)
        except InputError as error:
            return [*reasons, str(error)]
        if draft and abs(draft.shape.vocabulary - self.shape.vocabulary) > _VOCABULARY_DIFFERENCE:
            reasons.append(f"cannot draft with {config['draft_model']}: its vocabulary is not the model's")
        return reasons

    def _why_cache_cannot_be(self, dtype: str) -> str | None:
        sizes = (size for cache in self.shape.kv_caches for size in (cache.key_size, cache.value_size))
        if formats.CACHE_BITS[dtype] < 16 and any(size % formats.BLOCK for size in sizes):
            return f"a {dtype} cache needs heads whose size is a multiple of {formats.BLOCK}"
        return None

    @functools.cached_property
    def _other_files(self) -> dict[str, SizedModel]:
        return {}

    def _sized_file(self, name: str) -> SizedModel:
        """Raises InputError if it cannot be used."""
        if name not in self._other_files:
            if not (file := self.subject.model_named(name).gguf):
                raise InputError(f"cannot load {name}: it is not a GGUF model")
            self._other_files[name] = SizedModel(file, gguf_shape(file))
        return self._other_files[name]

    def loaded_by(self, config: Config) -> SizedModel:
        """The file that the config loads, or quantizes."""
        return self._sized_file(str(name)) if (name := config.get("checkpoint")) else self.sized

    def draft_of(self, config: Config) -> SizedModel | None:
        is_named = config["speculation"] == "draft" and config["draft_model"]
        return self._sized_file(str(config["draft_model"])) if is_named else None

    def memory_profile(self, config: Config) -> MemoryProfile:
        return memory.memory_profile(self.subject, self.loaded_by(config), self.draft_of(config), config)

    def rough_memory_profile(self, config: Config) -> MemoryProfile:
        types = {"dtype": formats.types_from(self.file), "kv_dtype": list(formats.CACHE_BITS)}
        shared = {name: formats.nearest_shared_format(config[name]) for name in types if config[name] in types[name]}
        return super().rough_memory_profile({**config, **shared})

    def shortened_context(self, config: Config) -> str | None:
        own, given = self.shape.max_positions or 0, config["max_model_len"]
        if self.subject.workload.max_context or given >= own or given != self._longest_that_fits(config):
            return None
        return f"Requests may have {given:,} tokens, and not the model's {own:,}, because a longer cache does not fit."

    @classmethod
    def read_command(cls, command: CommandLine) -> RunningCommand | None:
        return todays_command.read_command(command)

    def baseline_from(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return todays_command.baseline_from(options, on_cpu=self.subject.device.is_cpu, layers=self._all_layers - 1)

    def space_around(self, baseline: Mapping[str, Any]) -> Mapping[str, Any]:
        """Today's split over the cards stays, since flags may depend on it."""
        space = dict(self.recommended_space())
        if "tp_degree" in baseline:
            space.pop("tp_degree", None)
        for name, without_offload in (("n_gpu_layers", self._all_layers), ("n_cpu_moe", 0)):
            if isinstance(today := baseline.get(name), int):  # a smaller type leaves room for more
                space[name] = sorted({today, (today + without_offload) // 2, without_offload})
        if "speculation" in baseline:
            space |= {"speculation": ["none", "ngram"], "num_speculative_tokens": [2, 4, 8]}
        return space


def _as_gguf_type(given: Any) -> Any:
    return _SHARED_SPELLINGS.get(given, given)


def _why_not_settable(option: str) -> str | None:
    if option in KNOB_OF_OPTION:
        return f"it follows the knob {KNOB_OF_OPTION[option]}"
    return (
        "the study's `model` names the file"
        if option in MODEL_OPTIONS
        else why_impossible(option) or why_left_out(option)
    )
