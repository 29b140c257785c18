"""The build steps that compile one config's module, and that analyze the code generated for a GPU."""

import functools
import shutil
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from compile_backends.harness import write_json
from compile_backends.iree import compiled_for, toolchain
from compile_backends.iree.cpu_knobs import compiler_flags
from compile_backends.iree.model.decoder import write_module
from compile_backends.iree.model.plan import ModulePlan
from compile_backends.iree.runtime.settings import MODULE_FILE
from compile_backends.iree.targets import SPEC_FLAG, target_flags
from compile_backends.iree.tuning import own_spec, tile_knobs
from compile_backends.iree.tuning.analysis import products
from compile_backends.iree.tuning.dumps import dump_flags
from compile_backends.plugin import (
    ANALYSIS_FILE,
    BuildStep,
    Command,
    Config,
    Folders,
    Subject,
    Toolchain,
    flag_arguments,
    module_arguments,
    source_digest,
    user_files,
)
from search_spaces.knobs import is_flag
from search_spaces.model.files import file_digest

# The module embeds the paths of its source and of its dumps: relative ones keep equal modules equal.
_SOURCE_FILE, DUMPS = Path("model.mlir"), Path("dumps")


@dataclass(frozen=True)
class Compilation:
    subject: Subject
    plan: ModulePlan
    config: Config
    variables: Mapping[str, str | None]
    found: Toolchain

    def module_step(self) -> BuildStep:
        key = {
            "plan": repr(self.plan),
            "flags": [flag for flag in self._flags if flag.partition("=")[0] not in self._files],
            "files": {name: file_digest(Path(path)) for name, path in self._files.items()},
            "variables": {name: value for name, value in self.variables.items() if value is not None},
            "emitter": source_digest("iree/mlir", "iree/kernels", "iree/model", "iree/weights"),
            "compiler": {name: v for name, v in self.found.versions.items() if name.startswith("iree-base-")},
            "target": self.found.target,
            "records": compiled_for.FILE,
        }
        if name := own_spec.name_in(self.config):
            key["spec"] = self.found.versions[name]
        elif self._tile_spec:
            key["spec"] = self._tile_spec
        return BuildStep("module", key, self._compile)

    def _compile(self, output: Path, _: Folders) -> Command:
        (output / _SOURCE_FILE).write_text(write_module(self.plan))
        flags = toolchain.for_machine(self.subject, self._flags, self.found)
        compiled_for.record(self.subject, flags, output)
        if name := own_spec.name_in(self.config):
            user_files.check_unchanged(self.subject.folder, {name: self.found.versions[name]})
            (output / own_spec.FILE).write_bytes(own_spec.content(self.subject, name))
        elif self._tile_spec:
            (output / own_spec.FILE).write_text(self._tile_spec)
        if name or self._tile_spec:
            flags.append(own_spec.flag(self.subject))
        # Checking the IR after every pass takes 40% of a compile, and changes nothing in the module. It is kept
        # where the user's own flags or spec lead through passes that we have not tested.
        if not name and not flag_arguments(self.config):
            flags.append("--verify=false")
        arguments = toolchain.compile_arguments(self.subject, _SOURCE_FILE, Path(MODULE_FILE), flags)
        return Command(arguments, self.variables, folder=output)

    def analysis_step(self) -> BuildStep:
        job = {
            "products": [asdict(each) for each in products(self.plan.weights, self.subject.workload.requests)],
            "architecture": self.subject.device.architecture,
            "spec": own_spec.name_in(self.config),
        }

        def command(output: Path, folders: Folders) -> Command:
            without_spec = toolchain.compile_arguments(self.subject, _SOURCE_FILE, Path("-"), self._flags)
            paths = {"dumps": str(folders["module"] / DUMPS), "command_without_spec": list(map(str, without_spec))}
            write_json(job_file := output / "job.json", job | paths)
            module = "compile_backends.iree.tuning.analysis"
            return Command(module_arguments(sys.executable, module, job_file, output / ANALYSIS_FILE), self.variables)

        tools = {"code": source_digest("iree/tuning/analysis.py"), "has_ptxas": bool(shutil.which("ptxas"))}
        return BuildStep("analysis", job | tools, command, kind="host")

    @functools.cached_property
    def _tile_spec(self) -> str | None:
        return tile_knobs.spec(self.subject.device, self.plan, self.config)

    @functools.cached_property
    def _flags(self) -> list[str]:
        """All but the flag that names the tuning spec. The user's own win over ours."""
        own = flag_arguments({**self.config, **self._files, SPEC_FLAG: None})
        ours = target_flags(self.subject.device, self.config["tp_degree"], self.config["dtype"])
        ours += compiler_flags(self.config)
        ours += [] if self.subject.device.is_cpu else dump_flags(DUMPS)
        overridden = {flag.partition("=")[0] for flag in own}
        return [*(flag for flag in ours if flag.partition("=")[0] not in overridden), *own]

    @functools.cached_property
    def _files(self) -> dict[str, str]:
        """The other flags that name a file. The cache key has its content, not its path."""
        values = {name: v for name, v in self.config.items() if is_flag(name) and isinstance(v, str)}
        paths = {name: self.subject.folder / value for name, value in values.items() if name != SPEC_FLAG}
        return {name: str(path.absolute()) for name, path in paths.items() if path.is_file()}
