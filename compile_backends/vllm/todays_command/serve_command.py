"""Reads the `vllm serve` command that a user runs today: what a study keeps of it, leaves out, and cannot keep."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compile_backends.plugin import CommandLine, InputError, RunningCommand
from compile_backends.vllm.engine_settings import VARIABLE_OF_KNOB
from compile_backends.vllm.option_names import Kind, find_option, long_names
from compile_backends.vllm.platforms import NEWEST_RELEASE, OLDEST_RELEASE, Release
from compile_backends.vllm.todays_command.arguments import Arguments, parse_arguments
from search_spaces.errors import hint

_PYTHON_MODULE = re.compile(r"vllm\.entrypoints\.(?:(?:openai\.|launchers\.)api_server(?:\.entry)?|(cli\.main))")
_IMAGE = re.compile(r"vllm(?!.*(?:router|proxy|sidecar|exporter))", re.IGNORECASE)
_TAG = re.compile(r"vllm/vllm-openai[\w-]*:v((\d+)\.(\d+)\.\d+)")
_TELLTALE = re.compile(r"--(max.model.len|gpu.memory.util.*|max.num.(seqs|batched.tokens)|tensor.parallel.size)(=.*)?")
_LEFT_OUT = {
    "host|port|uds|root-path|ssl-.*|enable-ssl-refresh|grpc-port|master-(addr|port)|nnodes|node-rank": (
        "each trial serves plain HTTP on a loopback port of its own"
    ),
    "api-key|hf-token": "a key is never stored",
    "enable-log-(requests|outputs|deltas)|max-log-len|log-level|logging-config|log-config-file|log-error-stack": (
        "a log must not hold prompts"
    ),
    "otlp-traces-endpoint|collect-detailed-traces|kv-events-config": "a trial reports to no other service",
    "device-ids": "each trial is given its own devices; CUDA_VISIBLE_DEVICES, or its like, keeps a study on some",
    "data-parallel-(?!size$).*|dp-supervisor-.*": "a trial runs on one machine",
    "download-dir": "the study fetches the model itself",
}
# What vLLM no longer has, since it now does that by itself or not at all.
_OBSOLETE = re.compile(
    "swap-space|device|task|enable-reasoning|use-v2-block-manager|num-scheduler-steps|multi-step-stream-outputs"
    "|preemption-mode|worker-use-ray|max-(seq|context)-len-to-capture"
    "|disable-(async-output-proc|frontend-multiprocessing)"
)
_NOW_FIELDS = {
    "rope-scaling": ("hf-overrides", "rope_scaling"),
    "rope-theta": ("hf-overrides", "rope_theta"),
    "guided-decoding-backend": ("structured-outputs-config", "backend"),
}
_MAY_BE_A_PATH = re.compile(r"(.*[-_])?(model|tokenizer|template|path|plugin|file|generation-config)")
_DEVICE_COUNTS = ("data", "tensor", "pipeline", "prefill-context")


def read_command(command: CommandLine) -> RunningCommand | None:
    if (words := _serve_arguments(command)) is None:
        return None
    arguments = parse_arguments(words, command)
    if not arguments.model:
        raise InputError("the command names no model")
    tag = _TAG.search(command.image or "")
    release = (int(tag[2]), int(tag[3])) if tag else None
    backend = _interpreter(command) | ({"version": tag[1]} if tag and release and release >= OLDEST_RELEASE else {})
    options = arguments.options = {name: value for name, value in arguments.options.items() if value is not None}
    if reasons := list(_why_not_one_server(options)):
        raise InputError(f"{'; '.join(reasons)}. A trial starts one server on one machine, and has it generate text")
    notes = [*arguments.notes, *_leave_out(options), *_modernize(arguments, release)]
    model = command.file_or_name(arguments.model)
    if (revision := options.pop("revision", None)) and not model.startswith(("/", ".", "~")):
        model = f"{model}@{revision}"
    devices = 1
    for count in (options.get(f"{kind}-parallel-size") for kind in _DEVICE_COUNTS):
        devices *= count if isinstance(count, int) else 1
    options = {name: _with_whole_paths(name, value, command) for name, value in options.items()}
    options |= {name: command.variables[name] for name in VARIABLE_OF_KNOB.values() if name in command.variables}
    return RunningCommand(model, options, backend, devices, notes)


def _serve_arguments(command: CommandLine) -> Sequence[str] | None:
    """What follows `vllm serve`. None for any other command."""
    program, *rest = command.words or [""]
    name = Path(program).name
    if name.partition("@")[0] == "vllm":
        return rest[1:] if rest[:1] == ["serve"] else None
    if re.fullmatch(r"python[\d.]*", name):
        module, *rest = rest[rest.index("-m") + 1 :] or [""] if "-m" in rest else [""]
        if not (match := _PYTHON_MODULE.fullmatch(module)):
            return None
        return rest if not match[1] else rest[1:] if rest[:1] == ["serve"] else None
    if command.has_program or not command.words or program in ("sleep", "tail", "bash", "sh"):
        return None
    if _IMAGE.search(command.image or "") or any(map(_TELLTALE.fullmatch, command.words)):
        return rest if program == "serve" else command.words  # the entry point of vLLM's images is `vllm serve`
    is_fragment = not command.image and (program.startswith("--") or "/" in program) and "-m" not in command.words
    return command.words if is_fragment else None


def _interpreter(command: CommandLine) -> dict[str, str]:
    program = Path(command.on_host(command.words[0])).expanduser()
    if "/" not in command.words[0] or command.image is not None or command.unknown_in(program):
        return {}
    return {"python": str((program.with_name("python") if program.name == "vllm" else program).absolute())}


def _why_not_one_server(options: dict[str, Any]) -> Iterator[str]:
    for name in ("headless", "grpc"):
        if options.get(name):
            yield f"--{name} cannot be kept"
    if options.get("nnodes", 1) != 1:
        yield "--nnodes cannot be kept"
    for name in ("runner", "convert", "task"):
        if options.get(name, "auto") not in ("auto", "generate", "none"):
            yield f"--{name} cannot be kept"
    transfer = options.get("kv-transfer-config")
    if isinstance(transfer, dict) and transfer.get("kv_role") in ("kv_producer", "kv_consumer"):
        yield "the kv_role in --kv-transfer-config cannot be kept"


def _leave_out(options: dict[str, Any]) -> Iterator[str]:
    """Takes them out of `options`, and yields a sentence for each reason."""
    reasons = dict(_LEFT_OUT)
    if options.get("uvicorn-log-level") in ("debug", "trace"):
        reasons["uvicorn-log-level"] = "a log must not hold requests"
    if options.get("distributed-executor-backend") == "ray":
        reasons["distributed-executor-backend"] = "a trial's workers are processes on one machine, without Ray"
    for pattern, reason in reasons.items():
        names = [name for name in options if re.fullmatch(pattern, name)]
        if had_effect := [f"--{name}" for name in names if options.pop(name) is not False]:
            yield f"Left out {', '.join(had_effect)}: {reason}."


def _modernize(arguments: Arguments, release: Release | None) -> Iterator[str]:
    """Puts the options of earlier releases in today's terms, where they have any."""
    options = arguments.options
    if release and release < OLDEST_RELEASE:
        yield (
            f"The image has vLLM {release[0]}.{release[1]}, which is too old to tune. The baseline is the command's"
            " options on the release that you install, whose defaults differ."
        )
    is_other_release = release is not None and release >= OLDEST_RELEASE and release != NEWEST_RELEASE
    for name in [name for name in options if name in arguments.not_current]:
        if name == "cuda-graph-sizes":  # one number was the largest size
            sizes = options.pop(name)
            options["cudagraph-capture-sizes" if isinstance(sizes, list) else "max-cudagraph-capture-size"] = sizes
        elif name in _NOW_FIELDS:
            option, field = _NOW_FIELDS[name]
            options[option] = {**(options.get(option) or {}), field: options.pop(name)}
            yield f"--{name} is now {field} in --{option}."
        elif _OBSOLETE.fullmatch(name):
            del options[name]
            yield f"Left out --{name}, which vLLM no longer has."
        elif is_other_release or find_option(f"--{name}").kind != Kind.UNKNOWN:
            yield f"Kept --{name}, which the newest vLLM does not have. The study needs a release that has it."
        else:
            close = hint(name, long_names())
            advice = close if close.startswith("did you mean") else "take it out, and add it under `flags` if yours has"
            raise InputError(f"--{name} cannot be kept: today's vLLM has no such option; {advice}")


def _with_whole_paths(name: str, value: Any, command: CommandLine) -> Any:
    """A trial runs in a folder of its own, and outside the container, so a file needs its whole path on the host."""
    if isinstance(value, dict):
        return type(value)({key: _with_whole_paths(key, each, command) for key, each in value.items()})
    if isinstance(value, list):
        return [_with_whole_paths(name, each, command) for each in value]
    if not isinstance(value, str):
        return value
    if name == "lora-modules" and not value.startswith("{"):
        adapter, _, path = value.partition("=")
        return f"{adapter}={_with_whole_paths('path', path, command)}"
    if not _MAY_BE_A_PATH.fullmatch(name) or value in ("auto", "vllm") or command.unknown_in(value):
        return value
    if value in command.files:
        raise InputError(f"--{name} cannot be kept: its file is in a ConfigMap. Save it, and give its path")
    path = command.file_or_name(value)
    return str(Path(path).expanduser().absolute()) if path.startswith(("/", "./", "../", "~/")) else value
