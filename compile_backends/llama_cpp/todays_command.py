"""Reads the `llama-server` command that a user runs today, as a study's model and baseline."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compile_backends.llama_cpp.options import (
    KNOB_OF_OPTION,
    MODEL_OPTIONS,
    SPECULATION_TYPES,
    long_name,
    why_impossible,
    why_left_out,
)
from compile_backends.plugin import CommandLine, InputError, RunningCommand

PROGRAM = "llama-server"
_OPTION = re.compile(r"(--?[A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_LISTS = ("override-tensor", "override-kv", "lora", "lora-scaled", "control-vector", "alias")  # repeats add up
_AUTOMATIC = {"parallel": "-1", "ctx-size": "0", "threads": "-1", "threads-batch": "-1", "n-gpu-layers": "auto|-1"}
_SWITCHES = ("kv-unified", "flash-attn", "cpu-moe")
_SWITCH = dict.fromkeys(["1", "true", "on", "enabled"], True) | dict.fromkeys(["0", "false", "off", "disabled"], False)
_USUAL_TAG = "Q4_K_M"  # what `-hf` takes unless it is told


def read_command(command: CommandLine) -> RunningCommand | None:
    program, *words = command.words or [""]
    backend: dict[str, Any] = {}
    if not command.has_program and re.search(r"llama\.cpp:server", command.image or ""):
        words = list(command.words)
    elif Path(program).name != PROGRAM:
        return None
    elif command.image is None and program != PROGRAM:
        backend["bin"] = str(Path(command.on_host(program)).expanduser().absolute().parent)
    from_variables = _variables(command)
    options = {long_name(name) or name: value for name, value in from_variables.items()} | _arguments(words, command)
    if refused := [f"--{name} cannot be kept: {why}" for name in options if (why := why_impossible(name))]:
        raise InputError("; ".join(refused))
    notes = [f"Left out --{name}: {why}." for name in options if (why := why_left_out(name))]
    if command.image is not None:
        notes.append(f"Trials run {PROGRAM} on this machine, outside the container, so install it here.")
    model = _model(options, command)
    kept = {
        name: value if name.startswith("hf-") else _with_whole_path(value, command)
        for name, value in options.items()
        if name not in MODEL_OPTIONS and not why_left_out(name)
    }
    # A variable's name among the options keeps it out of the study's `env`.
    return RunningCommand(model, kept | dict.fromkeys(from_variables), backend, _cards(options) or 1, notes)


def baseline_from(options: Mapping[str, Any], *, on_cpu: bool, layers: int) -> dict[str, Any]:
    stated = {
        name: value
        for name, value in options.items()
        if value is not None and not (name in _AUTOMATIC and re.fullmatch(_AUTOMATIC[name], str(value)))
    }
    knobs = {KNOB_OF_OPTION[name]: _number(value) for name, value in stated.items() if name in KNOB_OF_OPTION}
    if "cpu-moe" in stated:
        knobs["n_cpu_moe"] = layers if stated["cpu-moe"] else stated.get("n-cpu-moe", 0)
    if "kv_dtype" in knobs:
        values = knobs.pop("cache_type_v", "f16")
        knobs |= {} if values == knobs["kv_dtype"] else {"cache_type_v": values}
    if isinstance(on_cards := knobs.get("n_gpu_layers"), int):
        knobs["n_gpu_layers"] = min(on_cards, layers + 1)
    if "hf-repo-draft" in stated:
        knobs["draft_model"] = _on_hub(stated["hf-repo-draft"])
    if "no-kv-unified" in stated or ("batch_size" in knobs and "kv-unified" not in stated):
        knobs["kv_unified"] = False
    if isinstance(total := knobs.get("max_model_len"), int) and knobs.get("kv_unified") is False:
        knobs["max_model_len"] = total // slots if isinstance(slots := knobs.get("batch_size"), int) else total
    if "speculation" in knobs or "draft_model" in knobs:
        knobs["speculation"] = _speculation(knobs.get("speculation", "draft-simple"))
    if on_cpu:
        knobs = {name: value for name, value in knobs.items() if name not in ("n_gpu_layers", "n_cpu_moe")}
    elif cards := _cards(stated):
        knobs["tp_degree"] = cards
    flags = {n if n.startswith("-") else f"--{n}": _number(v) for n, v in stated.items() if n not in KNOB_OF_OPTION}
    return knobs | ({"flags": flags} if flags else {})


def _variables(command: CommandLine) -> dict[str, Any]:
    """Those that stand for the model or a knob, or that a study cannot have. Others stay variables."""
    found: dict[str, Any] = {}
    for name, value in command.variables.items():
        option = long_name(name) or ""
        if option in (*KNOB_OF_OPTION, *MODEL_OPTIONS) or why_impossible(option) or why_left_out(option):
            found[name] = _SWITCH.get(value.lower(), value) if option in _SWITCHES else value
    return found


def _arguments(words: Sequence[str], command: CommandLine) -> dict[str, Any]:
    """A switch is True."""
    given: list[tuple[str, list[str]]] = []
    for word in words:
        if word in command.unknown and (not given or given[-1][1]):
            raise InputError(f"{word} is a variable of your shell; write its value out")
        if match := _OPTION.fullmatch(word):
            given.append((long_name(match[1]) or "", [] if match[2] is None else [match[2]]))
        elif given:
            given[-1][1].append(word)
        else:
            raise InputError(f"{PROGRAM} takes only options, such as -m FILE")
    options: dict[str, Any] = {}
    for name, values in given:
        if len(values) > 1:
            raise InputError(f"--{name.lstrip('-')} cannot be kept: a flag of a study has one value")
        if values and name in _LISTS and name in options:
            options[name] = f"{options[name]},{values[0]}"
        else:
            options[name] = values[0] if values else True
    return options


def _model(options: Mapping[str, Any], command: CommandLine) -> str:
    if isinstance(repository := options.get("hf-repo"), str):
        file = options.get("hf-file")
        return f"{repository.partition(':')[0]}:{file}" if file else _on_hub(repository)
    if isinstance(file := options.get("model"), str):
        return command.on_host(file)
    raise InputError("the command names no model, with -m or -hf")


def _on_hub(repository: str) -> str:
    return repository if ":" in repository else f"{repository}:{_USUAL_TAG}"


def _cards(options: Mapping[str, Any]) -> int | None:
    """None unless the command says."""
    if options.get("split-mode") == "none":
        return 1
    listed = options.get("tensor-split") or options.get("device")
    return len(re.split(r"[,/]", listed)) if isinstance(listed, str) else None


def _speculation(spec_type: str) -> str:
    for value, name in SPECULATION_TYPES.items():
        if name == spec_type:
            return value
    raise InputError(
        f"--spec-type {spec_type} cannot be kept: it must be one of {', '.join(SPECULATION_TYPES.values())}"
    )


def _with_whole_path(value: Any, command: CommandLine) -> Any:
    """A trial runs in a folder of its own."""
    path = command.file_or_name(value) if isinstance(value, str) and re.search(r"/|\w\.\w", value) else ""
    return str(Path(path).expanduser().absolute()) if path.startswith(("/", "./", "../", "~/")) else value


def _number(value: Any) -> Any:
    is_number = isinstance(value, str) and re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d{1,4})?", value)
    return json.loads(value) if is_number else value
