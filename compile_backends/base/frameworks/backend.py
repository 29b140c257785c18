"""Base class for backends that load a transformers model."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from compile_backends.base.command import Command
from compile_backends.base.interface import PERPLEXITY_FILE, Backend, BuildStep, Folders
from compile_backends.base.interpreter import task_command
from compile_backends.base.source_digest import source_digest
from search_spaces.errors import InputError
from search_spaces.model.files import CONFIG, WEIGHT_INDEX, weight_files

# The model is already downloaded. Online, importing bitsandbytes would fetch and run a kernel from the Hub.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
_NOT_OF_THE_MODEL = ("_name_or_path", "transformers_version")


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
            module = "compile_backends.base.frameworks.reference"
            return task_command(self.subject.python, module, "score", output / PERPLEXITY_FILE, job, OFFLINE)

        key = {"windows": windows, "code": source_digest("base/frameworks/reference.py", "runtime/frameworks")}
        return BuildStep("reference", self.checkpoint_key | key, command, kind="host", needs_weights=True)

    def copy_checkpoint(self, output: Path, *more: str) -> None:
        """Copies the files that transformers needs to load the model, and those named in `more` that exist."""
        output.mkdir()
        folder = self.model.folder()
        for file in {*weight_files(folder), *(folder / name for name in (CONFIG, WEIGHT_INDEX, *more))}:
            if file.exists():
                copy = output / file.relative_to(folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
