"""Base classes for the backends that load a transformers checkpoint through a third-party library."""

import functools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from safetensors import SafetensorError, safe_open

from compile_backends.base.command import Command, task_command
from compile_backends.base.interface import PERPLEXITY_FILE, USUAL_BATCH_SIZE, Backend, BuildStep, Folders, Planner
from compile_backends.base.source_digest import source_digest
from search_spaces.errors import InputError
from search_spaces.knobs import Config, is_flag
from search_spaces.memory.profile import MemoryProfile
from search_spaces.model.files import CONFIG, WEIGHT_INDEX, weight_files
from search_spaces.model.source import ModelSource
from search_spaces.shapes.fields import family_of
from search_spaces.shapes.quantization import quantization_method
from search_spaces.shapes.shape import ModelShape

_TORCH_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}

# The model is already downloaded. Online, importing bitsandbytes would fetch and run a kernel from the Hub.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
_NOT_OF_THE_MODEL = ("_name_or_path", "transformers_version")


class FrameworkPlanner(Planner):
    runs_hybrids: ClassVar[bool] = False  # models in which some layers keep a recurrent state

    def usual_settings(self) -> Config:
        return {"batch_size": USUAL_BATCH_SIZE}

    def library_memory_profile(self, config: Config) -> MemoryProfile:
        """The memory that the library would take, for any decoder and any format, even one that it cannot run."""
        return super().rough_memory_profile(config)

    def memory_profile(self, config: Config) -> MemoryProfile | None:
        """None for a model that cannot be sized, which the library may still be able to run."""
        return self.rough_memory_profile(config) if self.known_shape else None

    def rough_memory_profile(self, config: Config) -> MemoryProfile:
        """A quantized checkpoint is sized for a typical runtime, since these backends do not load one."""
        if self.shape.quantization:
            return super().rough_memory_profile(config)
        return self.library_memory_profile(config)

    def why_model_is_unsupported(self) -> list[str]:
        shape, reasons = self.known_shape, []
        method = shape.quantization.method if shape and shape.quantization else quantization_method(self.model.config)
        if method:
            reasons.append(
                f"the checkpoint is already quantized (method: {method}), and the {self.name} backend loads only"
                " unquantized ones, which it quantizes itself"
            )
        if shape and shape.states and not self.runs_hybrids:
            reasons.append(f"{self.family} has recurrent layers, which the {self.name} backend cannot run")
        return reasons

    @functools.cached_property
    def known_shape(self) -> ModelShape | None:
        try:
            return self.shape
        except InputError:
            return None

    @property
    def family(self) -> str:
        """The `model_type` of the language model."""
        return family_of(self.model.config)

    @property
    def checkpoint_dtype(self) -> str | None:
        return _TORCH_DTYPES.get(str(self.model.config.get("dtype") or self.model.config.get("torch_dtype")))

    def tp_degrees(self, candidates: Sequence[int] = (1, 2, 4, 8, 16)) -> list[int]:
        """The candidate degrees of tensor parallelism that the study's devices allow."""
        device = self.subject.device
        return [degree for degree in candidates if degree <= device.count and device.allows_tp(degree)]

    def why_settings_are_void(self, config: Config, owners: Mapping[str, str]) -> list[str]:
        """Rejects flags, which these libraries do not take, and the variables that a knob in `owners` already sets."""
        given = [name for name, value in config.items() if value is not None]
        reasons = [f"{self.name} has no compiler to take the flag {name}" for name in given if is_flag(name)]
        return reasons + [f"{name} follows the knob {owners[name]}" for name in given if name in owners]

    def why_device_refuses(self, arithmetic: str, tp_degree: int) -> list[str]:
        device, reasons = self.subject.device, []
        if not device.multiplies(arithmetic):
            reasons.append(f"{device.name} cannot multiply {arithmetic} matrices")
        if not device.allows_tp(tp_degree):
            reasons.append(f"{device.name} allows a tp_degree of {', '.join(map(str, device.tp_degrees))} only")
        return reasons


class TransformersBackend(Backend):
    @property
    def checkpoint_key(self) -> dict[str, Any]:
        config = {name: value for name, value in self.model.config.items() if name not in _NOT_OF_THE_MODEL}
        return {"checkpoint": self.model.fingerprint, "model": config}

    def check_weights(self) -> None:
        """Checks only that the files can be read. The library checks the tensors' names and shapes as it loads them."""
        try:
            for file in weight_files(self.model.folder()):
                with safe_open(file, "numpy"):
                    pass
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot use the weights of {self.model.location}: {error}") from error

    def reference_step(self, windows: Sequence[Sequence[int]]) -> BuildStep:
        def command(output: Path, _: Folders) -> Command:
            job = {"checkpoint": str(self.model.folder()), "windows": windows}
            module = "compile_backends.runtime.frameworks.reference"
            return task_command(self.subject.python, module, "score", output / PERPLEXITY_FILE, job, OFFLINE)

        key = {"windows": windows, "code": source_digest("runtime/frameworks/reference.py")}
        return BuildStep("reference", self.checkpoint_key | key, command, kind="host", needs_weights=True)

    def copy_checkpoint(self, output: Path, *more: str, of: ModelSource | None = None) -> None:
        """Copies the files that transformers needs to load the model, and those named in `more` that exist."""
        output.mkdir()
        folder = (of or self.model).folder()
        for file in {*weight_files(folder), *(folder / name for name in (CONFIG, WEIGHT_INDEX, *more))}:
            if file.exists():
                copy = output / file.relative_to(folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
