"""Turns the options of today's command into a study's baseline, and fits the recommended space around that."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from compile_backends.plugin import Config, InputError, Knob, Space
from compile_backends.vllm.engine_settings import OPTION_OF_KNOB, VARIABLE_OF_KNOB
from compile_backends.vllm.space.rules import FORMAT_KNOBS, rival_flags
from compile_backends.vllm.target import FLOATS, Target, flag_options, plain_length
from compile_backends.vllm.todays_command.arguments import Dotted, number

_KNOB_OF_OPTION = {option: knob for knob, option in (OPTION_OF_KNOB | VARIABLE_OF_KNOB).items()}
_FIELDS_WITH_KNOBS = {
    "attention-backend": ("attention-config", "backend"),
    "max-cudagraph-capture-size": ("compilation-config", "max_cudagraph_capture_size"),
}
# A plugin's field in --additional-config, and the knobs that must not change beside it.
_PLUGIN_FIELDS = {
    "num_seqs_buckets": ("batch_size",),
    "num_batched_tokens_buckets": ("max_num_batched_tokens",),
    "prefill_seq_len": ("prefill_chunk",),
    "device_group": ("tp_degree",),
}


def baseline_from(target: Target, knobs: Sequence[Knob], given: Mapping[str, Any]) -> dict[str, Any]:
    """An option becomes a knob where this platform has one for it, and a flag otherwise."""
    by_name = {knob.name: knob for knob in knobs}
    options = _with_fields_as_options(given, by_name)
    if "data_parallel_size" not in by_name:  # the groups are whole replicas, which the study counts
        options.pop("data-parallel-size", None)
    takes_what_fits = str(options.get("max-model-len")).lower() in ("auto", "-1")
    if takes_what_fits:
        del options["max-model-len"]
    chosen = {"tp_degree": 1} | _take_formats(options, by_name)
    for option, name in _KNOB_OF_OPTION.items():
        if option in options and name in by_name:
            chosen[name] = _parsed(by_name[name], option, options.pop(option))
    flags = dict(pair for name, value in options.items() if not name.isupper() for pair in _as_flags(name, value))
    if not takes_what_fits:
        chosen.setdefault("max_model_len", plain_length(target, flags))
    whole = Space(knobs, {}).complete(chosen | flags)
    chosen = {name: value for name, value in chosen.items() if by_name[name].active(whole)}
    return chosen | ({"flags": flags} if flags else {})


def space_around(target: Target, recommended: Mapping[str, Any], baseline: Config) -> dict[str, Any]:
    """`baseline` is a whole config. A quantized format gets its plain one beside it, to be scored against."""
    space = dict(recommended)
    activations = target.activations(baseline)
    flags = flag_options(baseline)
    for name in ("dtype", "kv_dtype"):
        is_flagged = any(FORMAT_KNOBS.get(option) == name for option in flags)
        if name in space or is_flagged or baseline[name] not in (*FLOATS, "auto"):
            plain = activations if name == "dtype" else _plain_cache(target, baseline)
            others = [each for each in space.get(name, ()) if each not in FLOATS or target.device.is_cpu]
            space[name] = list(dict.fromkeys([plain, *others]))
    if "activation_dtype" in baseline and activations != target.plain_dtype:
        space["activation_dtype"] = activations
    if baseline.get("data_parallel_size", 1) > 1:
        space.setdefault("data_parallel_size", [1])
    for name in (*rival_flags(baseline), *_fixed_by_plugin_fields(flags.get("additional-config"))):
        space.pop(name, None)
    if "num_speculative_tokens" not in space:
        space.pop("speculation", None)
    names_the_checkpoint = ["quantization"] if target.shape.quantization else []
    lossy = [f"--{option}" for option in FORMAT_KNOBS if option in flags and option not in names_the_checkpoint]
    return space | ({"flags": {flag: [None] for flag in lossy}} if lossy else {})


def _plain_cache(target: Target, baseline: Config) -> str:
    """On a CPU the activations' format is searched too, and only `auto` follows it."""
    return "auto" if target.device.is_cpu else target.activations(baseline)


def _with_fields_as_options(given: Mapping[str, Any], knobs: Mapping[str, Knob]) -> dict[str, Any]:
    options = dict(given)
    for option, (holder, field) in _FIELDS_WITH_KNOBS.items():
        fields = options.get(holder)
        if not (isinstance(fields, dict) and fields.get(field) and _KNOB_OF_OPTION[option] in knobs):
            continue
        if option in options:
            raise InputError(f"vLLM refuses --{option} together with {field} in --{holder}")
        if "cudagraph_capture_sizes" not in fields and "cudagraph-capture-sizes" not in options:
            options[option] = fields[field]
            options[holder] = type(fields)({key: value for key, value in fields.items() if key != field})
    return {name: value for name, value in options.items() if value != {}}


def _take_formats(options: dict[str, Any], knobs: Mapping[str, Knob]) -> dict[str, Any]:
    """Takes out of `options` those that a knob stands for in full."""
    chosen = {}
    for option, name in FORMAT_KNOBS.items():
        if option not in options:
            continue
        try:
            chosen[name] = knobs[name].parse(str(options[option]))
            del options[option]
        except ValueError:
            if str(options[option]).startswith("fp8_") and "fp8" in knobs[name].choices:
                chosen[name] = "fp8"  # it is sized as that, and the flag says which kind
    if chosen.get("kv_dtype") == "auto":
        del chosen["kv_dtype"]
    if (dtype := options.pop("dtype", "auto")) != "auto":
        name = "activation_dtype" if "dtype" in chosen else "dtype"
        chosen |= {name: _parsed(knobs[name], "dtype", dtype)} if name in knobs else {}
    return chosen


def _parsed(knob: Knob, option: str, value: Any) -> Any:
    try:
        return knob.parse(json.dumps(value) if isinstance(value, dict | list) else number(value))
    except ValueError as error:
        raise InputError(f"--{option} cannot be kept on this device: {error}") from error


def _as_flags(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Fields that were given one by one stay so. A flag of null is left out, so a null field needs the whole JSON."""
    if isinstance(value, Dotted) and all(each is not None and "." not in key for key, each in value.items()):
        for key, each in value.items():
            yield from _as_flags(f"{name}.{key}", each)
    elif name == "lora-modules" and isinstance(value, dict):
        yield f"--{name}", json.dumps([json.dumps(value)])
    else:
        yield f"--{name}", json.dumps(value) if isinstance(value, dict | list) else value


def _fixed_by_plugin_fields(additional: Any) -> Iterator[str]:
    sections = additional.values() if isinstance(additional, dict) else ()
    for field in (field for section in sections if isinstance(section, dict) for field in section):
        yield from (field, *_PLUGIN_FIELDS.get(field, ()))
