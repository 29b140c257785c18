"""Starts a study from the command that a user runs today, which becomes its baseline."""

import contextlib
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from compile_backends.base.command_line import CommandLine, existing
from compile_backends.base.interface import Planner, RunningCommand
from compile_backends.registry import backend_names, find_backend
from search_spaces.devices import DeviceSection, find_device
from search_spaces.errors import InputError
from search_spaces.knobs import Config, as_text
from search_spaces.memory.estimate import Fit, estimate
from search_spaces.privacy.keys import looks_secret
from search_spaces.space import Space
from search_spaces.study_file.space_parser import parse_config, parse_space
from tuner.commands.starter.pasted.reader import pasted_commands
from tuner.study.backend_choice import OWN_ENGINE

_FREE_SECTIONS = ("flags", "env")
_DESCENTS = 4
_WITHOUT_LAUNCHER = "If systemd, a Dockerfile or another program starts one of these, give the engine's own command"


@dataclass(frozen=True)
class Today:
    """The command that a user runs today, without what a study must not or need not hold."""

    backend: str
    command: RunningCommand
    line: CommandLine
    variables: Mapping[str, str]
    notes: list[str]

    @staticmethod
    def read(text: str) -> "Today":
        backend, command, line = _only_server(pasted_commands(text))
        keys: list[str] = []
        command = replace(command, options=_without_keys(command.options, "--", keys))
        notes = [*line.notes, *command.notes]
        if keys:
            notes.append(f"Left out {', '.join(keys)}: a key is never stored.")
        kept = {name: value for name, value in line.variables.items() if matters(name, value)}
        if others := [name for name in line.variables if name not in kept and name not in command.options]:
            notes.append(f"Left out {', '.join(others)}: set any that is needed in the shell that runs the study.")
        for setting, value in {**command.options, **kept}.items():
            _refuse_unknown(setting, value, line)
        kept = {name: line.on_host(value) if value.startswith("/") else value for name, value in kept.items()}
        return Today(backend, command, line, kept, notes)

    def study(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Adds the command's model, backend and number of devices to the user's other values. Returns notes too."""
        if given.get("backend", self.backend).lower() != self.backend:
            raise InputError(f"the command is one of the {self.backend} backend; leave out --backend")
        content, notes = {**given, "backend": self.backend}, list(self.notes)
        if "model" not in given and self.command.model:
            content["model"] = self._model(self.command.model)
        section = DeviceSection.model_validate(given.get("device", {}))
        if "device" not in given:
            notes.append(f"The study is for {section.name}; give --device if the command runs on another.")
        if self.command.devices > 1 and not find_device(section).is_cpu:
            if not section.is_counted:
                content["device"] = {"name": section.name, "count": self.command.devices}
            elif (section.count or 1) < self.command.devices:
                raise InputError(f"the command takes {self.command.devices} devices, and --count is {section.count}")
        return content, notes

    def own_space(self) -> dict[str, Any] | None:
        """The space of a backend whose knobs are the user's. Its first values are the baseline."""
        space = dict(self.command.space)
        if space and self.variables:
            space["env"] = {**space.get("env", {}), **self.variables}
        return space or None

    def baseline_and_space(self, planner: Planner) -> tuple[dict[str, Any], dict[str, Any], Config]:
        """Returns both as the study file has them, and the baseline's whole config.

        The space is the backend's with the baseline's values added. What it does not vary stays as today.
        """
        knobs = planner.knobs()
        baseline = planner.baseline_from(self.command.options)
        if variables := {name: value for name, value in self.variables.items() if name not in self.command.options}:
            baseline["env"] = variables
        config = parse_config(parse_space(knobs, {}), baseline, "baseline")
        space = dict(planner.space_around(baseline))
        for name in dict.fromkeys([*space, *baseline]):
            if name in _FREE_SECTIONS:
                own = space.get(name, {})
                space[name] = own | {free: _with(config[free], own.get(free)) for free in baseline.get(name, {})}
            elif name in baseline or isinstance(space[name], list):
                space[name] = _with(config[name], space.get(name))
        return baseline, {name: space[name] for name in sorted(space, key=_FREE_SECTIONS.__contains__)}, config

    def remarks(self, planner: Planner, space: Mapping[str, Any], baseline: Config) -> list[str]:
        """Sentences on the baseline. Raises InputError if the study has no legal config."""
        if reasons := planner.why_illegal(baseline):
            if not _has_legal_config(planner, parse_space(planner.knobs(), space)):
                raise InputError(f"the command cannot run on {planner.subject.device.name}: {'; '.join(reasons)}")
            return [f"The baseline cannot run as it is: {why}." for why in reasons]
        device = planner.subject.device
        remarks = [note] if (note := planner.shortened_context(baseline)) else []
        if not device.is_cpu and (taken := planner.standard_knobs(baseline).get("tp_degree", 1)) < self.command.devices:
            replicas = self.command.devices // taken
            remarks.append(f"The baseline is one of the {replicas} replicas of the command's --data-parallel-size.")
        profile = planner.memory_profile(baseline)
        if profile and estimate(profile, planner.subject.memory_limit_bytes or device.memory_bytes).fit == Fit.TOO_BIG:
            remarks.append(
                f"The baseline is predicted not to fit on {device.name}. If it does, give `run` --no-screen."
            )
        return remarks

    def _model(self, model: str) -> str:
        _refuse_unknown("the model", model, self.line)
        is_path = model.startswith(("/", ".", "~"))
        if is_path and self.line.image is not None and not existing(model):
            raise InputError(f"the command's model, {model}, is not on this machine; name it with --model")
        return model


def _only_server(lines: list[CommandLine]) -> tuple[str, RunningCommand, CommandLine]:
    found = [server for line in lines if (server := next(_readings(line), None))]
    if not found:
        unknown = sorted({text for line in lines for text in line.unknown_in([line.image, *line.words[:1]])})
        advice = f"Write out {unknown[0]}" if unknown else f"{_WITHOUT_LAUNCHER}. {OWN_ENGINE}"
        raise InputError(f"no backend knows this command; it reads those of vLLM, SGLang and llama-server. {advice}")
    if any(command != found[0][1] for _, command, _ in found):
        raise InputError(f"the text starts {len(found)} servers; give only the one to tune")
    return found[0]


def _readings(line: CommandLine) -> Iterator[tuple[str, RunningCommand, CommandLine]]:
    for name in backend_names():
        with contextlib.suppress(ImportError):  # someone else's broken plugin
            if command := find_backend(name).read_command(line):
                yield name, command, line


def _refuse_unknown(setting: str, value: object, line: CommandLine) -> None:
    if line.unknown_in(value):
        raise InputError(f"the value of {setting} has a variable of your shell; write the value out")


def _without_keys(options: Mapping[str, Any], prefix: str, found: list[str]) -> dict[str, Any]:
    """Adds the names of the options and fields that it leaves out to `found`."""
    kept = {}
    for name, value in options.items():
        if isinstance(value, dict):
            kept[name] = type(value)(_without_keys(value, f"{prefix}{name}.", found))
        elif looks_secret(name, value):
            found.append(prefix + name)
        else:
            kept[name] = value
    return kept


def _with(value: Any, others: Any) -> Any:
    if not isinstance(others, list):
        return value
    values = others if as_text(value) in map(as_text, others) else [*others, value]
    return sorted(values) if all(type(each) in (int, float) for each in values) else values


def _has_legal_config(planner: Planner, space: Space) -> bool:
    device = planner.subject.device

    def objections(choice: Config) -> int:
        config = space.complete(choice)
        lacks_devices = not device.is_cpu and planner.standard_knobs(config).get("tp_degree", 1) > device.count
        return len(planner.why_illegal(config)) + int(lacks_devices)

    generator = random.Random(0)
    return any(objections(space.descend(space.random_choice(generator), objections)) == 0 for _ in range(_DESCENTS))


# Which of a command's variables go into a study. Only those known to matter do: any other may be a key.

_OF_AN_ENGINE = re.compile(
    r"(VLLM|SGLANG|SGL|LLAMA_ARG|GGML|LMCACHE|FLASHINFER|FLASH_ATTENTION|TRITON|DG|PYTORCH|TORCH|TORCHINDUCTOR|TORCHDYNAMO"
    r"|CUDA|CUBLAS|CUDNN|NCCL|NVSHMEM|UCX|HIP|HSA|ROCM|ROCBLAS|HIPBLASLT|RCCL|AITER|MIOPEN|GPU|AMDGCN|CCL|SYCL|ZE|ONEDNN"
    r"|PT_HPU|HABANA|NEURON|QAIC|OMP|MKL|KMP|GOMP|OPENBLAS|SAFETENSORS|TOKENIZERS|RAYON)_\w+|QUANT_CONFIG"
)
_OF_THE_MACHINE = re.compile(
    r"\w+_(VISIBLE_\w+|AFFINITY_MASK|PORT|HOST|IP|IFNAME|HCA|ORDINAL|DEVICE_ORDER|CACHE_ROOT|CACHE_DIR|RANK\w*)"
    r"|VLLM_DP_\w+|VLLM_(NO_USAGE_STATS|DO_NOT_TRACK)"
)
_LOGS = re.compile(r"\w+_(LOG|LOGS|LOGGING|DEBUG|TRACE|VERBOSE|VERBOSITY|DUMP|DEV_MODE)(_\w+)?")
_OF_A_KEY = re.compile(r"\w+_(KEYS?|TOKEN|SECRET|PASSWORD|PIN|AUTH)")
_NUMBER_OR_SWITCH = re.compile(r"(-?\d{1,12}(\.\d+){0,2}|true|false|on|off|auto|none|)", re.IGNORECASE)
_TAKES_TEXT = re.compile(
    r"\w+_(BACKEND|METHOD|MODE|STRATEGY|POLICY|ALGO|PROTO|LEVEL|PRECISION|DTYPE|TYPE(_[KV])?|QUANTIZATION|LAYOUT|SERDE"
    r"|CONF|CONFIG|CONFIG_(FILE|FOLDER)|FLAGS|PLUGINS|KERNELS|PARTITION|BIND|AFFINITY|PLACES|ARCH|ARCH_LIST|DEVICE|TLS"
    r"|TRANSPORT|EXCHANGE|LOCAL_DISK|MODEL|HF_REPO|HF_FILE|TENSOR_SPLIT)"
)


def matters(name: str, value: str) -> bool:
    if not _OF_AN_ENGINE.fullmatch(name) or looks_secret(name, value):
        return False
    if any(pattern.fullmatch(name) for pattern in (_OF_THE_MACHINE, _LOGS, _OF_A_KEY)):
        return False
    return bool(_NUMBER_OR_SWITCH.fullmatch(value) or _TAKES_TEXT.fullmatch(name) or value.startswith("$"))
