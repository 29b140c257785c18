"""The pytorch backend: transformers with bitsandbytes, or ipex-llm, under the backend's interpreter."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from compile_backends.plugin import (
    OFFLINE,
    PERPLEXITY_FILE,
    BuildStep,
    Command,
    Config,
    Deployment,
    Folders,
    Knob,
    Pace,
    ServedModel,
    Server,
    Toolchain,
    TransformersBackend,
    server_bytes,
    source_digest,
    task_command,
    variables,
)
from compile_backends.pytorch import deployment, toolchain
from compile_backends.pytorch.planner import IMMEDIATE_LISTS, PytorchPlanner, is_stock
from compile_backends.pytorch.runtime.settings import TorchSettings, WeightFormat
from search_spaces.knobs import is_quantized
from search_spaces.model.files import CONFIG
from search_spaces.study_file.space_parser import parse_space

_WORKER = "compile_backends.pytorch.runtime.worker"
# Variables that change how work is queued, cached or allocated, and never a result.
_SPEED_ONLY = ("SYCL_", "UR_L0_", "OMP_", "MALLOC_", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
# Scoring prefills in one piece and decodes nothing, so these knobs are fixed and cannot change the score.
_FOR_SCORING = {
    "batch_size": 1,
    "prefill_logits": "all",
    "prefill_chunk": 0,
    "static_cache": False,
    "torch_compile": False,
}


class PytorchBackend(PytorchPlanner, TransformersBackend):
    compile_timeout_seconds = 3600  # quantizing a large model on the host
    pace = Pace(build_seconds=0, start_seconds=8)
    run_timeout_seconds = 1200  # with torch.compile, and the kernels that an Arc builds on first use

    def serving_bytes(self) -> int:
        """On a GPU the server is in the host's memory, which the limit does not cover."""
        vocabulary = self.model.config.get("vocab_size", 0)
        return server_bytes(vocabulary, self.subject.workload.context) if self.subject.device.is_cpu else 0

    def _versions(self) -> dict[str, str]:
        return toolchain.versions(self.subject, self._libraries())

    def _libraries(self) -> set[str]:
        """Returns the optional libraries that the study's space needs."""
        if not self.subject.model or not self.subject.space:
            return {"accelerate", "bitsandbytes"}
        space, needed = parse_space(self.knobs(), self.subject.space), set[str]()
        given = {name: values for name, values in space.dimensions.items() if name in ("dtype", "loader")}
        for values in itertools.product(*given.values()):
            config = space.complete(dict(zip(given, values, strict=True)))
            if is_quantized(config) or not is_stock(config):
                needed |= {config["loader"], "accelerate"}
        return needed if self.subject.device.is_cpu else needed | {"accelerate"}

    def probe(self) -> Toolchain:
        return toolchain.probe(self.subject, self._versions())

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        """The weights are converted once, on the host, and without the study's environment variables."""
        weights = self._format(config)
        if not weights.survives_saving or (is_stock(config) and weights.dtype == self.checkpoint_dtype):
            return []

        def command(output: Path, _: Folders) -> Command:
            job = {"checkpoint": str(self.model.folder()), "format": asdict(weights)}
            return task_command(self.subject.python, _WORKER, "convert", output / CONFIG, job, OFFLINE)

        code = source_digest("pytorch/runtime/loaders.py", "runtime/frameworks/pretrained.py")
        key = self.checkpoint_key | {"format": asdict(weights), "versions": toolchain.versions, "code": code}
        profile = self.memory_profile(config)
        size = profile.weights.likely if profile else 0
        return [BuildStep("weights", key, command, size_bytes=size, needs_weights=not self.model.has_weights)]

    def score_step(self, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep:
        scored = {**config, **_FOR_SCORING}

        def command(output: Path, folders: Folders) -> Command:
            return self._worker("score", scored, folders, output / PERPLEXITY_FILE, windows=windows)

        environment = self._variables(scored).items()
        key = {
            "windows": windows,
            "format": asdict(self._format(config)),
            "attention": config["attention"],
            "variables": {name: value for name, value in environment if value and not name.startswith(_SPEED_ONLY)},
            "device": self.subject.device.name,
            "code": source_digest("pytorch/runtime", "runtime/frameworks"),
        }
        return BuildStep("score", self.checkpoint_key | key, command, kind="device")

    def run_command(self, config: Config, folders: Folders, request: Path) -> Command:
        return self._worker("measure", config, folders, request)

    def server(self, config: Config, folders: Folders, port: int, scratch: Path) -> Server:
        return self._served_model(config, folders).for_trial(self.subject.python, port, scratch)

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        return deployment.write(self.subject, self._served_model(config, folders), self._versions(), output)

    def _served_model(self, config: Config, folders: Folders) -> ServedModel:
        settings, variables = self._settings(config), self._variables(config)
        return deployment.served_model(self.subject, folders.get("weights"), settings, variables)

    def _worker(self, task: str, config: Config, folders: Folders, file: Path, **job: Any) -> Command:
        job |= {
            "weights": str(folders.get("weights") or self.model.folder()),
            "settings": asdict(self._settings(config)),
        }
        return task_command(self.subject.python, _WORKER, task, file, job, self._variables(config))

    def _format(self, config: Config) -> WeightFormat:
        return WeightFormat(config["loader"], config["dtype"], self.compute_dtype(config))

    def _settings(self, config: Config) -> TorchSettings:
        return TorchSettings(
            **asdict(self._format(config)),
            **{name: config[name] for name in (*_FOR_SCORING, "attention")},
            device=toolchain.FAMILIES[self.subject.device.family].torch_device,
            max_context=self.subject.workload.context,
            num_cores=config.get("num_cores"),
        )

    def _variables(self, config: Config) -> Mapping[str, str | None]:
        own: dict[str, str | None] = {**OFFLINE}
        if "num_cores" in config:
            own["OMP_NUM_THREADS"] = str(config["num_cores"])
        if self.subject.device.family == "arc":
            own[IMMEDIATE_LISTS] = None
        own |= variables(config, self._knobs)
        if is_stock(config):
            return own
        return own | {
            # Left unset, the FP8 cache turns itself on for some batches; the older name would win over the newer.
            "IPEX_LLM_QUANTIZE_KV_CACHE": str(int(config["kv_dtype"] == "fp8")),
            "BIGDL_QUANTIZE_KV_CACHE": None,
            "IPEX_LLM_LAST_LM_HEAD": str(int(config["prefill_logits"] == "last")),
            "IPEX_LLM_PERFORMANCE_MODE": None,
        }

    @functools.cached_property
    def _knobs(self) -> Sequence[Knob]:
        return self.knobs()
