"""The `iree-module` backend: export (if the study says how), import (ONNX), compile, and call one function."""

import re
import shutil
import subprocess
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from compile_backends.harness import write_json
from compile_backends.iree import compiled_for
from compile_backends.iree import toolchain as iree_toolchain
from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.deployment import RUNTIME, container
from compile_backends.iree.runtime.settings import MODULE_FILE
from compile_backends.iree.targets import TARGETS
from compile_backends.iree.toolchain import installed_versions
from compile_backends.iree_module.knobs import (
    Flags,
    is_runtime_flag,
    name_of,
    own_knobs,
    recommended_space,
    run_time_knobs,
)
from compile_backends.iree_module.options import Call, ModuleOptions, shape_knobs
from compile_backends.iree_module.runtime.call import CONFIG_MISMATCH, STUDY_MISMATCH, CallSettings, file_of
from compile_backends.plugin import (
    Backend,
    BuildStep,
    Command,
    Config,
    Deployment,
    FieldError,
    Folders,
    Knob,
    MemoryProfile,
    Outcome,
    Signature,
    Space,
    Subject,
    Toolchain,
    copy_code,
    flag_arguments,
    module_arguments,
    user_files,
    variables,
    write_run_script,
)
from compile_backends.shared.user_commands import programs
from compile_backends.shared.user_commands.template import (
    ARTIFACT,
    CONFIG,
    Template,
    first_values,
    user_space,
    user_step,
)
from search_spaces.knobs import config_key, is_flag

_ADVICE = "check `function`, `inputs` and `parameters` against the module"

SIGNATURES = (
    # No other config would fare better, so this stops the study.
    Signature(Outcome.ENVIRONMENT, f"^{STUDY_MISMATCH}: ", _ADVICE),
    Signature(Outcome.UNSUPPORTED, f"^{CONFIG_MISMATCH}: ", _ADVICE),
)

_IMPORTED_FILE = "model.mlir"
_NARROWS = re.compile(r"demote-(?:f32|contraction)|fast-?math")  # compiler flags that give up precision

_USAGE = """```sh
python -m venv .venv && .venv/bin/pip install -r requirements.txt
.venv/bin/python run.py bench
.venv/bin/python run.py call @first.npy @second.npy --out outputs.npz
```

`bench` repeats the trial's measurement with the same code. `call` calls the function once; without inputs it takes the
study's. In `config.json`, `compile_flags` built the module, and `job` has the run-time options."""


class IreeModuleBackend(Backend):
    name = "iree-module"
    families = tuple(TARGETS)
    needs_model = False
    Options = ModuleOptions
    signatures = SIGNATURES

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._options = ModuleOptions.model_validate(dict(subject.options))
        own = own_knobs(subject, self._options)
        self._knobs = [*own, *run_time_knobs(subject)]
        self._first = first_values(subject.space, names := [knob.name for knob in own])
        named = shape_knobs(self._options, names)
        self._shape_knobs = [name for name in names if name in named or CONFIG in named]
        self._fixed = {name_of(flag) for flag in self._options.fixed_flags}
        if both := self._fixed.intersection(self._first):
            raise FieldError(("space",), f"{min(both)} is in backend.fixed_flags too, and those never vary")

    def knobs(self) -> Sequence[Knob]:
        return self._knobs

    def recommended_space(self) -> Mapping[str, Any]:
        return recommended_space(self.subject, self._fixed)

    def standard_knobs(self, config: Config) -> Config:
        return {"tp_degree": self._flags(config).devices}

    def lossy_settings(self, config: Config) -> list[str]:
        narrowing = (name for name, value in config.items() if is_flag(name) and value and _NARROWS.search(name))
        return list(dict.fromkeys([*super().lossy_settings(config), *narrowing]))

    def memory_profile(self, config: Config) -> MemoryProfile | None:
        return _memory_as_iree(self.subject, {**config, **self.standard_knobs(config)})

    @property
    def unit(self) -> str:
        return "tokens/s" if "tokens_per_call" in self._options.model_fields_set else "calls/s"

    def unmeasured_limits(self) -> Collection[str]:
        """A call's time counts as the time to the first token, and there are no further ones."""
        return ["perplexity_increase", "time_per_output_token"]

    def probe(self) -> Toolchain:
        call = self._call(self._first)
        call.check()
        if call.module.suffix == ".onnx" and not _has_onnx(self.subject.python):
            advice = "pip install onnx"
            raise FieldError(("backend", "module"), f"needs the onnx package under {self.subject.python}: {advice}")
        found = iree_toolchain.probe(self.subject)
        files = user_files.digests(self.subject.folder, self._options.files)
        files |= self._versions(call)
        if self._options.export:
            values = user_space(self.subject.space, self._shape_knobs).dimensions
            files |= programs.versions(Template(self._options.export), values, self.subject.folder)
        return replace(found, versions=found.versions | files)

    def can_build_with(self, found: Toolchain, wanted: Toolchain) -> bool:
        """IREE compiles for any target."""
        return found.versions == wanted.versions

    def user_files(self) -> Sequence[str]:
        called = [self._name(file) for _, file in self._call(self._first).files() if file.is_file()]
        return [*self._options.files, *called, *user_files.scripts_in(self.subject.folder, self._options.export or ())]

    def changed_files(self, measured: Toolchain) -> list[str]:
        """A file that is gone is not counted, because the cached module is exported without its source."""
        listed = {name: user_files.path_of(self.subject.folder, name) for name in self._options.files}
        found = {name: user_files.digest(file) for name, file in listed.items() if file.exists()}
        found |= self._versions(self._call(self._first))
        return [name for name, version in found.items() if measured.versions.get(name, version) != version]

    def _versions(self, call: Call) -> dict[str, str]:
        """The digest of each file of the call."""
        return {self._name(file): user_files.digest(file) for _, file in call.files() if file.is_file()}

    def _name(self, file: Path) -> str:
        """A file's name relative to the study's folder, which is the same on every node."""
        return str(file.relative_to(self.subject.folder) if file.is_relative_to(self.subject.folder) else file)

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        folder, module, steps = self.subject.folder, self._call(config).module, []
        files = {name: toolchain.versions[name] for name in self._options.files}
        iree = {name: version for name, version in toolchain.versions.items() if name.startswith("iree-base-")}
        source: dict[str, Any] = {"iree": iree, "files": files, "module": module.name}
        if module.is_file():
            source["digest"] = user_files.digest(module)
        if self._options.export:
            export = user_step("export", Template(self._options.export), self._shapes(config), {}, folder, files)
            steps.append(programs.keyed_by_programs(export, toolchain.versions, folder))
            source["export"] = steps[0].key
        if module.suffix == ".onnx":
            steps.append(self._import_step(config, source))
        return [*steps, self._module_step(config, source, toolchain)]

    def _import_step(self, config: Config, source: Mapping[str, Any]) -> BuildStep:
        def command(output: Path, folders: Folders) -> Command:
            importer = [self.subject.python, "-m", "iree.compiler.tools.import_onnx"]
            # The importer runs in its output folder, because `-m` puts the current one on the import path.
            return Command([*importer, self._call(config, folders).module, "-o", _IMPORTED_FILE], folder=output)

        return BuildStep("import", source, command)

    def _module_step(self, config: Config, source: Mapping[str, Any], found: Toolchain) -> BuildStep:
        flags, environment = self._flags(config).for_compiler, variables(config, self._knobs)

        def command(output: Path, folders: Folders) -> Command:
            resolved = iree_toolchain.for_machine(self.subject, flags, found)
            compiled_for.record(self.subject, resolved, output)
            file = folders["import"] / _IMPORTED_FILE if "import" in folders else self._call(config, folders).module
            arguments = iree_toolchain.compile_arguments(self.subject, file, output / MODULE_FILE, resolved)
            return Command(arguments, environment, self.subject.folder)

        given = {name: value for name, value in environment.items() if value is not None}
        key = {**source, "target": found.target, "flags": flags, "variables": given, "records": compiled_for.FILE}
        return BuildStep("module", key, command)

    def run_settings(self, config: Config) -> Config:
        return {name: value for name, value in config.items() if not is_flag(name) or is_runtime_flag(name)}

    def run_command(self, config: Config, folders: Folders, request: Path) -> Command:
        write_json(job_file := request.with_name("job.json"), asdict(self._job(config, folders)))
        worker = module_arguments(self.subject.python, "compile_backends.iree_module.runtime.worker", job_file, request)
        return Command(worker, self._run_variables(config))

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        flags = self._flags(config).for_compiler
        return _write_export(self.subject, self._job(config, folders), flags, self._run_variables(config), output)

    def _job(self, config: Config, folders: Folders) -> CallSettings:
        call, flags = self._call(config, folders), self._flags(config)
        return CallSettings(
            module=str(folders["module"] / MODULE_FILE),
            function=call.function,
            inputs=call.inputs,
            parameters=call.parameters,
            tokens_per_call=call.tokens_per_call,
            driver=TARGETS[self.subject.device.family].driver,
            devices=flags.devices,
            allocator=flags.allocator,
            runtime_flags=flags.for_runtime,
            shapes=config_key(self._shapes(config)),
            as_written=not self._shape_knobs and not flag_arguments(config),
        )

    def _call(self, config: Config, folders: Folders | None = None) -> Call:
        exported = folders["export"] / ARTIFACT if folders and "export" in folders else None
        return Call(self._options, config, self.subject.folder, exported)

    def _flags(self, config: Config) -> Flags:
        return Flags(self.subject.device, self._options.fixed_flags, config)

    def _shapes(self, config: Config) -> Config:
        return {name: config[name] for name in self._shape_knobs}

    def _run_variables(self, config: Config) -> dict[str, str | None]:
        # numpy multiplies nothing here, and its BLAS would start a thread for each core.
        return {"OPENBLAS_NUM_THREADS": "1"} | variables(config, self._knobs)


def _has_onnx(python: str) -> bool:
    look = "import importlib.util, sys; del sys.path[0]; sys.exit(not importlib.util.find_spec('onnx'))"
    try:
        return subprocess.run([python, "-c", look], capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def _memory_as_iree(subject: Subject, config: Config) -> MemoryProfile | None:
    """None if the `iree` backend does not support the model, or the value of a knob that it shares with the study."""
    iree = IreeBackend(subject)
    if not subject.model or iree.why_model_is_unsupported():
        return None
    knobs = iree.knobs()
    try:
        shared = {knob.name: knob.parse(config[knob.name]) for knob in knobs if knob.name in config}
    except ValueError:
        return None
    completed = Space(knobs, {}).complete(shared)
    return None if iree.why_illegal(completed) else iree.memory_profile(completed)


def _write_export(
    subject: Subject, job: CallSettings, compile_flags: Sequence[str], variables: Mapping[str, str | None], output: Path
) -> Deployment:
    def carried(file: str, prefix: str = "") -> str:
        shutil.copyfile(file, output / (name := prefix + Path(file).name))
        return name

    portable = replace(
        job,
        module=carried(job.module),
        inputs=[
            text.replace(file, carried(file, f"input{number}-")) if (file := file_of(text)) else text
            for number, text in enumerate(job.inputs)
        ],
        parameters=[(scope, carried(file, f"parameters{n}-")) for n, (scope, file) in enumerate(job.parameters)],
    )
    copy_code(output, RUNTIME, "iree_module/runtime", "runtime/serving/integrity.py")
    write_run_script(output, "compile_backends.iree_module.runtime.cli")
    requirements = [f"{name}=={version}" for name, version in installed_versions(subject).items()]
    needs = compiled_for.recorded(Path(job.module).parent)
    settings = {"compiled_for": needs, "compile_flags": compile_flags, "job": asdict(portable), "variables": variables}
    benchmark = container(subject, needs, job.runtime_flags, ["python3", "run.py", "bench"])
    return Deployment(requirements, _USAGE, settings, replace(benchmark, health_path=None))
