"""Quantizes with `llama-quantize`, scores with `llama-perplexity`, and measures and exports `llama-server`."""

import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from compile_backends.llama_cpp import memory, runtime
from compile_backends.llama_cpp.formats import engine_spelling
from compile_backends.llama_cpp.options import OPTION_OF_KNOB, SPECULATION_TYPES, given_options
from compile_backends.llama_cpp.planner import LlamaCppPlanner
from compile_backends.llama_cpp.todays_command import PROGRAM
from compile_backends.plugin import (
    PERPLEXITY_FILE,
    BuildStep,
    Command,
    Config,
    Deployment,
    EngineBackend,
    Folders,
    InputError,
    Pace,
    Server,
    Site,
    Toolchain,
    find_model,
    shell,
    source_digest,
    task_command,
)

_QUANTIZE = "llama-quantize"
_PERPLEXITY = "llama-perplexity"
_STEP = "weights"
_FILE = "model.gguf"
_DEVICE_KINDS = {"nvidia": "CUDA", "amd": "ROCm", "arc": "SYCL"}  # Vulkan would ignore which cards a trial is given
_IMAGES = {"cpu": "server", "nvidia": "server-cuda", "amd": "server-rocm", "arc": "server-intel"}
# A CPU rearranges quantized weights as it loads them, and a mapped file would stay in memory beside that copy.
# Releases differ in which of these they read, and refuse each other's option.
_WITHOUT_MAPPING = {"LLAMA_ARG_MMAP": "0", "LLAMA_ARG_LOAD_MODE": "none"}
_LOOKUP_TOKENS = 3  # that n-gram speculation matches. It guesses nothing if they outnumber the guessed ones
_SCORED_TOGETHER = 256
_FEWEST_SCORED_TOGETHER = 8


class LlamaCppBackend(LlamaCppPlanner, EngineBackend):
    program = PROGRAM
    other_programs = (_QUANTIZE, _PERPLEXITY)
    option_of_knob = {**OPTION_OF_KNOB, "checkpoint": None, "dtype": None, "tp_degree": None}  # noqa: RUF012
    variable_prefix = "LLAMA_"
    api_key_variable = "LLAMA_API_KEY"
    compile_timeout_seconds = 3600
    pace = Pace(build_seconds=1, start_seconds=1, converts_weights=True)

    @property
    def program_folder(self) -> Path | None:
        if not (given := self.subject.options.get("bin")):
            return None
        path = self.subject.folder / Path(given).expanduser()
        return path.parent if path.name == PROGRAM else path

    @property
    def install_advice(self) -> str:
        return "install llama.cpp, and put its programs on the PATH or name their folder in backend.bin"

    def probe(self) -> Toolchain:
        found = super().probe()
        kind = _DEVICE_KINDS.get(self.subject.device.family)
        if kind and found.devices and not re.search(rf"^ *{kind}\d", self.program_output("--list-devices"), re.M):
            found = replace(found, devices=[], missing=f"this {PROGRAM} finds no {kind} device; install a {kind} build")
        return found

    def changed_files(self, measured: Toolchain) -> list[str]:
        """An export copies the model's file. That may be gone, if what was quantized from it is still cached."""
        is_here = not self.model.revision and Path(self.model.location).exists()
        has_changed = is_here and find_model(self.model.location, Path()).differs_from(self.model)
        return [self.model.location] if has_changed else []

    def unmeasured_limits(self) -> Collection[str]:
        return [name for name in super().unmeasured_limits() if name != "perplexity_increase"]

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        if (dtype := config["dtype"]) == self.loaded_by(config).file.dtype:
            return []

        def command(output: Path, _: Folders) -> Command:
            source = self.model.gguf_files()[0]
            return Command([self.program_path(_QUANTIZE), source, output / _FILE, engine_spelling(dtype)])

        key = {"checkpoint": self.model.fingerprint, "type": dtype, "version": toolchain.versions.get(self.name)}
        return [BuildStep(_STEP, key, command, size_bytes=self.sized.weights(dtype).total, needs_weights=True)]

    def reference_step(self, windows: Sequence[Sequence[int]]) -> BuildStep:
        return self._scoring("reference", {"kv_dtype": "fp16", "cache_type_v": "fp16"}, windows)

    def score_step(self, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep | None:
        return self._scoring("score", config, windows) if self.lossy_settings(config) else None

    def _scoring(self, name: str, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep:
        """The server gives no probabilities for a prompt, so another of llama.cpp's programs scores the same file.

        That one scores only the second half of each window, so the windows overlap by half.
        """
        tokens = [token for window in windows for token in window]
        half = min(_SCORED_TOGETHER, len(tokens) // 2, self.shape.max_positions or _SCORED_TOGETHER) // 2
        options = {
            **({"device": "none"} if self.subject.device.is_cpu else {}),
            **dict.fromkeys(["ctx-size", "batch-size"], str(2 * half)),
            "cache-type-k": engine_spelling(config["kv_dtype"]),
            "cache-type-v": engine_spelling(config["cache_type_v"]),
        }

        def command(output: Path, folders: Folders) -> Command:
            if 2 * half < _FEWEST_SCORED_TOGETHER:
                raise OSError(f"quality.text needs at least {2 * _FEWEST_SCORED_TOGETHER} tokens")
            described = self.model.gguf_tokenizer()
            assert described, "it has made the windows"
            tokenizer = Tokenizer.from_str(described)
            starts = range(0, len(tokens) - 2 * half + 1, half)
            # Where two windows meet, tokens may merge. Half a window more at the end makes up for them.
            text = "".join(tokenizer.decode(tokens[start : start + 2 * half]) for start in starts)
            arguments = [self.program_path(_PERPLEXITY), "--model", str(self._model_files(config, folders)[0])]
            arguments += ["--threads", str(self.subject.machine.cores), "--offline"]
            arguments += [word for option, value in options.items() for word in (f"--{option}", value)]
            job = {
                "arguments": arguments,
                "text": text + tokenizer.decode(tokens[:half]),
                "windows": max(len(starts) - 1, 1),
            }
            unset = self.inherited_variables()
            return task_command(self.subject.python, runtime.__name__, "score", output / PERPLEXITY_FILE, job, unset)

        code = source_digest("llama_cpp/runtime.py")
        key = {"checkpoint": self.loaded_model(config).fingerprint, "tokens": tokens, "options": options, "code": code}
        return BuildStep(name, key | {"device": self.subject.device.name}, command, kind="device", needs_weights=True)

    def _model_files(self, config: Config, folders: Folders) -> list[Path]:
        return [folders[_STEP] / _FILE] if _STEP in folders else self.loaded_model(config).gguf_files()

    def engine_options(self, config: Config) -> dict[str, Any]:
        """`--fit` is off because its choice depends on what is free at that moment. The knobs' defaults do its work."""
        options = super().engine_options(config)
        options |= {
            "ctx-size": memory.total_context(self.subject, config),
            "cache-type-k": engine_spelling(config["kv_dtype"]),
            "cache-type-v": engine_spelling(config["cache_type_v"]),
            "flash-attn": {True: "on", False: "off"}.get(config["flash_attn"], "auto"),
            "spec-type": SPECULATION_TYPES[config["speculation"]],
            "fit": "off",
            "offline": True,
        }
        if config["speculation"] == "none":
            del options["spec-type"]
        if config["speculation"] == "ngram":
            guessed = config["num_speculative_tokens"]
            options.setdefault("spec-ngram-simple-size-n", min(_LOOKUP_TOKENS, guessed))
            options["spec-ngram-simple-size-m"] = guessed
        if "alias" not in given_options(config):  # clients know the model by this name, whichever file it is
            options["alias"] = self.model.location if self.model.revision else self.model.files[0]
        return options | ({"device": "none"} if self.subject.device.is_cpu else {})

    def engine_variables(self, config: Config) -> dict[str, str | None]:
        is_rearranged = self.subject.device.is_cpu and self.standard_knobs(config)["dtype"].startswith("int")
        return {**(_WITHOUT_MAPPING if is_rearranged else {}), **super().engine_variables(config)}

    def launch(self, config: Config, folders: Folders, site: Site) -> Server:
        program = shell.expansion(f"${{LLAMA_SERVER:-{PROGRAM}}}") if site.is_export else self.program_path()
        model = _placed(self._model_files(config, folders), site, "model")
        if config["speculation"] == "draft":
            draft = self.subject.model_named(str(config["draft_model"]))
            config = {**config, "draft_model": _placed(draft.gguf_files(), site, "draft")}
        arguments = [
            program,
            "--model",
            model,
            *self.engine_arguments(config),
            "--host",
            site.host,
            "--port",
            site.port,
        ]
        return Server(arguments, self.engine_variables(config), vocabulary=self.shape.vocabulary)

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        guarded = super().write_deployment(config, folders, output)
        assert guarded.container, "every engine's export has one"
        device = self.subject.device
        sized = self.loaded_by(config)
        on_host = memory.host_runtime(sized, self.draft_of(config), config).high
        container = replace(
            guarded.container,
            image=f"ghcr.io/ggml-org/llama.cpp:{_IMAGES[device.family]}",
            variables={**guarded.container.variables, "LLAMA_SERVER": f"/app/{PROGRAM}"},
            host_memory_bytes=None if device.is_cpu else on_host + sized.weights(config["dtype"]).total,
        )
        usage = f"{guarded.usage} `LLAMA_SERVER` may give its path. `{self.api_key_variable}` holds the API key."
        caveats = list(_caveats(config, container.image))
        in_a_slot = memory.slot_context(self.subject, config)
        context = min(in_a_slot, self.shape.max_positions or in_a_slot)
        return replace(guarded, usage=usage, container=container, caveats=caveats, context=context)


def _placed(files: Sequence[Path], site: Site, folder: str) -> str:
    """The path by which the server finds the first file. An export gets copies of all."""
    if not site.is_export:
        return str(files[0])
    (site.folder / folder).mkdir()
    for file in files:
        if not file.exists():
            raise InputError(f"cannot export {file}, which the study measured: it is gone")
        shutil.copyfile(file, site.folder / folder / file.name)
    return f"{folder}/{files[0].name}"


def _caveats(config: Mapping[str, Any], image: str) -> Iterator[str]:
    yield (
        f"The study measured llama.cpp as it was built there, and not the image `{image}`, which follows the newest "
        "release. Builds differ several times in speed: pin a tag, and measure it before you rely on the figures."
    )
    for option, value in given_options(config).items():
        if isinstance(value, str) and value.startswith("/"):
            yield f"`{option}` names a path on the machine that was measured. Copy it, or change the setting."
