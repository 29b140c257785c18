"""Base class for backends that measure, score and export the compiled program that their worker's `load` returns."""

import json
import shutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from packaging.version import Version

from compile_backends.harness import write_json
from compile_backends.plugin import (
    OFFLINE,
    PERPLEXITY_FILE,
    BuildStep,
    Command,
    Config,
    Folders,
    InputError,
    Pace,
    Toolchain,
    TransformersBackend,
    copy_code,
    source_digest,
    task_command,
    write_run_script,
)
from search_spaces.model.files import TEXT_FILES, WEIGHT_INDEX, WEIGHTS

Variables = dict[str, str | None]
SERVER_CAVEAT = (
    "Throughput and latencies were measured by calling these compiled graphs directly, with full batches and greedy "
    "sampling. vLLM calls the same graphs, and adds its scheduler, its sampler and HTTP, so expect a lower "
    "throughput. Device memory and perplexity carry over."
)
_VERSIONS_FILE = "versions.json"
_SHARED_CODE = ("runtime/frameworks", "runtime/static_batch.py")


class StaticBatchBackend(TransformersBackend):
    compile_timeout_seconds = 2 * 3600
    run_timeout_seconds = 1800
    pace = Pace(build_seconds=900, start_seconds=30)
    runtime: ClassVar[str]  # the folder in `compile_backends` whose `worker` module defines `load`

    @abstractmethod
    def runtime_settings(self, config: Config) -> dict[str, Any]:
        """The settings that are passed to the worker's `load`, besides the folders."""

    @abstractmethod
    def run_variables(self, config: Config) -> Variables: ...

    def runtime_folders(self, folders: Folders) -> Folders:
        return {"module": folders["module"]}

    def check_weights(self) -> None:
        super().check_weights()
        if not {WEIGHTS, WEIGHT_INDEX} & set(self.model.files):
            raise InputError(f"{self.model.location} has neither {WEIGHTS} nor {WEIGHT_INDEX}")

    def task(self, module: str, task: str, file: Path, job: Mapping[str, Any], variables: Variables) -> Command:
        return task_command(self.subject.python, self._module(module), task, file, job, {**OFFLINE, **variables})

    def run_command(self, config: Config, folders: Folders, request: Path) -> Command:
        return self.task("worker", "measure", request, self._job(config, folders), self.run_variables(config))

    def score_step(self, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep | None:
        job, variables = {"windows": self._within_context(windows)}, self.run_variables(config)

        def command(output: Path, folders: Folders) -> Command:
            return self.task("worker", "score", output / PERPLEXITY_FILE, self._job(config, folders) | job, variables)

        code = source_digest(*_SHARED_CODE, self.runtime)
        key = job | {"checkpoint": self.model.fingerprint, "variables": those_set(variables), "code": code}
        return BuildStep("score", key, command, kind="device")

    def answer_command(self, config: Config, folders: Folders, job: Mapping[str, Any], file: Path) -> Command:
        return self.task("worker", "answer", file, {**self._job(config, folders), **job}, self.run_variables(config))

    def reference_step(self, windows: Sequence[Sequence[int]]) -> BuildStep:
        return super().reference_step(self._within_context(windows))

    def write_bench(self, config: Config, output: Path, folders: Mapping[str, str]) -> dict[str, Any]:
        """Adds `run.py` to the export and returns its settings.

        `folders` are passed to `load`, relative to the export.
        """
        copy_code(output, *_SHARED_CODE, "runtime/cards", "runtime/serving/integrity.py", self.runtime)
        write_run_script(output, "compile_backends.runtime.static_batch", self._module("worker"))
        variables = {**OFFLINE, **self.run_variables(config)}
        return {"runtime": self.runtime_settings(config), "folders": dict(folders), "variables": variables}

    def copy_text_files(self, folder: Path, *more: str) -> None:
        """Copies the tokenizer's files, and those named in `more`, where the model has them."""
        checkpoint = self.model.folder()
        folder.mkdir(exist_ok=True)
        for name in (name for name in (*TEXT_FILES, *more) if (checkpoint / name).is_file()):
            shutil.copyfile(checkpoint / name, folder / name)

    def _module(self, name: str) -> str:
        return f"compile_backends.{self.runtime.replace('/', '.')}.{name}"

    def _job(self, config: Config, folders: Folders) -> dict[str, Any]:
        return self.runtime_settings(config) | {name: str(path) for name, path in self.runtime_folders(folders).items()}

    def _within_context(self, windows: Sequence[Sequence[int]]) -> list[Sequence[int]]:
        """Cuts the windows to the workload's context, which is the most that the compiled graphs hold."""
        size = self.subject.workload.context
        return [window[start : start + size] for window in windows for start in range(0, len(window) - 1, size)]


def record_versions(module: Path, toolchain: Toolchain) -> None:
    """Stores the SDK's versions with the build, so that an export can name them without the SDK installed."""
    write_json(module / _VERSIONS_FILE, toolchain.versions)


def recorded_versions(folders: Folders) -> dict[str, str]:
    return dict(json.loads((folders["module"] / _VERSIONS_FILE).read_text()))


def those_set(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value is not None}


def require_release(versions: Mapping[str, str], package: str, oldest: str, advice: str) -> None:
    if Version(versions[package]) < Version(f"{oldest}.dev0"):  # its prereleases count as that release
        raise InputError(f"{package} {versions[package]} is older than {oldest}; {advice}")
