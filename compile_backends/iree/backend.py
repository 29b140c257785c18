"""The IREE backend: our MLIR from a Hugging Face checkpoint, `iree-compile`, and the IREE runtime."""

import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError

from compile_backends.harness import write_json
from compile_backends.iree import cpu_knobs, deployment, gpu_knobs, knobs, plans, speculation, toolchain
from compile_backends.iree.compilation import Compilation
from compile_backends.iree.kernels.cpu.paged_attention import BLOCK
from compile_backends.iree.memory.profile import memory_profile, with_speculation
from compile_backends.iree.model.architecture import Architecture, unimplemented
from compile_backends.iree.model.plan import ModulePlan
from compile_backends.iree.runtime.settings import MODULE_FILE, WEIGHTS_FILE, IreeSettings
from compile_backends.iree.signatures import SIGNATURES
from compile_backends.iree.targets import TARGETS
from compile_backends.iree.tuning import own_spec, tile_knobs
from compile_backends.iree.weights.checkpoint import Checkpoint
from compile_backends.plugin import (
    PERPLEXITY_FILE,
    USUAL_BATCH_SIZE,
    Backend,
    BuildStep,
    Command,
    Config,
    Deployment,
    Folders,
    InputError,
    Knob,
    MemoryProfile,
    Pace,
    ServedModel,
    Server,
    Toolchain,
    module_arguments,
    server_bytes,
    source_digest,
    user_files,
    variables,
)

_SCORING_CHUNK = 128


class _Draft(NamedTuple):
    backend: "IreeBackend"
    config: Config


class IreeBackend(Backend):
    name = "iree"
    families = tuple(TARGETS)
    flag_prefixes = ("--iree-", "--mlir-")
    signatures = SIGNATURES
    pace = Pace(build_seconds=5, start_seconds=1, converts_weights=True)

    @functools.cached_property
    def architecture(self) -> Architecture:
        return Architecture.from_config(self.model.config)

    def plan(self, config: Config) -> ModulePlan:
        return plans.module_plan(self.architecture, self.subject, config)

    def settings(self, config: Config) -> IreeSettings:
        return plans.runtime_settings(self.plan(config), self.subject, config)

    def knobs(self) -> Sequence[Knob]:
        model = self.subject.model  # `tuner doctor` has none
        hidden = (model.config.get("hidden_size") or 0) if model else 0
        return [
            *knobs.knobs(self.subject),
            *speculation.knobs(self.subject),
            *tile_knobs.knobs(self.subject.device, hidden),
        ]

    def recommended_space(self) -> Mapping[str, Any]:
        space = knobs.recommended_space(self.subject) | speculation.recommended_space(self.subject)
        return space | tile_knobs.recommended_space(self.subject.device)

    def usual_settings(self) -> Config:
        on_cpu = {"weight_layout": "panels", "panel_width": 32, "block_seq_stride": 16}
        return {"batch_size": USUAL_BATCH_SIZE, **(on_cpu if self.subject.device.is_cpu else {})}

    def expected_speedup(self, config: Config) -> float:
        return cpu_knobs.expected_speedup(config) * speculation.expected_speedup(config)

    def why_model_is_unsupported(self) -> list[str]:
        return unimplemented(self.model.config)

    def why_illegal(self, config: Config) -> list[str]:
        reasons = []
        if config["attention"] == "paged" and config["block_seq_stride"] % BLOCK:
            reasons.append(f"paged attention needs a block_seq_stride that is a multiple of {BLOCK}")
        if self.subject.device.is_cpu:
            return [
                *reasons,
                *cpu_knobs.why_illegal(self.subject, config),
                *speculation.why_illegal(self.subject, config),
            ]
        reasons += gpu_knobs.why_illegal(self.subject, config)
        return reasons or tile_knobs.why_illegal(self.subject.device, self.plan, config)

    def memory_profile(self, config: Config) -> MemoryProfile:
        settings = self.settings(config)
        profile = memory_profile(self.plan(config), settings, self.subject.workload)
        if not speculation.most_tokens(config):
            return profile
        draft = self._draft(config)
        return with_speculation(profile, settings, draft and draft.backend.memory_profile(draft.config))

    def _draft(self, config: Config) -> "_Draft | None":
        if not (name := speculation.draft_name(config)):
            return None
        if name not in self._draft_backends:
            self._draft_backends[name] = IreeBackend(replace(self.subject, model=self.subject.model_named(name)))
        return _Draft(self._draft_backends[name], speculation.draft_config(config))

    @functools.cached_property
    def _draft_backends(self) -> "dict[str, IreeBackend]":
        """A search sizes thousands of configs, so each draft model is read once."""
        return {}

    def serving_bytes(self) -> int:
        """On a GPU the server is in the host's memory, which the limit does not cover."""
        return server_bytes(self.shape.vocabulary, self.subject.workload.context) if self.subject.device.is_cpu else 0

    def probe(self) -> Toolchain:
        found = toolchain.probe(self.subject)
        specs = {name: own_spec.checked_digest(self.subject, name, place) for name, place in self._own_specs.items()}
        return replace(found, versions=found.versions | specs)

    def can_build_with(self, found: Toolchain, wanted: Toolchain) -> bool:
        """IREE compiles for any target."""
        return found.versions == wanted.versions

    def user_files(self) -> Sequence[str]:
        return [*super().user_files(), *self._own_specs]

    def changed_files(self, measured: Toolchain) -> list[str]:
        """A spec that is gone is not counted, because the export takes the copy that was compiled."""
        folder = self.subject.folder
        present = [name for name in self._own_specs if user_files.path_of(folder, name).exists()]
        return user_files.changed(folder, {name: v for name, v in measured.versions.items() if name in present})

    @functools.cached_property
    def _own_specs(self) -> dict[str, own_spec.Place]:
        return own_spec.named(self.subject, self._knobs)

    def check_weights(self) -> None:
        try:
            problem = Checkpoint(self.model.folder(), self.architecture).mismatch()
        except (OSError, SafetensorError) as error:
            problem = str(error)
        if problem:
            raise InputError(f"cannot use the weights of {self.model.location}: {problem}")

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        steps = [self._compilation(config, toolchain).module_step(), self._weights_step(config)]
        if draft := self._draft(config):
            of_draft = draft.backend.build_steps(draft.config, toolchain)
            steps += (replace(step, name=deployment.DRAFT_PREFIX + step.name) for step in of_draft)
        return steps

    def analysis_step(self, config: Config, toolchain: Toolchain) -> BuildStep | None:
        return None if self.subject.device.is_cpu else self._compilation(config, toolchain).analysis_step()

    def _compilation(self, config: Config, found: Toolchain) -> Compilation:
        return Compilation(self.subject, self.plan(config), config, self._variables(config), found)

    def _weights_step(self, config: Config) -> BuildStep:
        layout = self.plan(config).weights
        step = self._checkpoint_step("weights", WEIGHTS_FILE, layout=plans.layout_fields(config, self.subject.device))
        return replace(step, size_bytes=sum(layout.size_bytes(device) for device in range(layout.devices)))

    def reference_step(self, windows: Sequence[Sequence[int]]) -> BuildStep:
        return self._checkpoint_step("reference", PERPLEXITY_FILE, windows=windows)

    def _checkpoint_step(self, name: str, file: str, **job: Any) -> BuildStep:
        def command(output: Path, _: Folders) -> Command:
            write_json(output / "job.json", job | {"config": self.model.config, "checkpoint": str(self.model.folder())})
            module = "compile_backends.iree.checkpoint_jobs"
            return Command(module_arguments(sys.executable, module, output / "job.json", output / file))

        code = source_digest("iree/checkpoint_jobs.py")
        key = {"checkpoint": self.model.fingerprint, "model": repr(self.architecture), "code": code}
        return BuildStep(name, key | job, command, kind="host", needs_weights=True)

    def score_step(self, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep:
        context = max(map(len, windows))
        settings = replace(self.settings(config), batch_size=1, max_context=context, prefill_chunk=_SCORING_CHUNK)

        def command(output: Path, folders: Folders) -> Command:
            return self._worker("score", config, folders, output / PERPLEXITY_FILE, settings, windows=windows)

        return BuildStep("score", {"windows": windows, "code": source_digest("iree/runtime")}, command, kind="device")

    def run_command(self, config: Config, folders: Folders, request: Path) -> Command:
        return self._worker("measure", config, folders, request, self.settings(config))

    def _worker(
        self, task: str, config: Config, folders: Folders, file: Path, settings: IreeSettings, **job: Any
    ) -> Command:
        paths = {"module": str(folders["module"] / MODULE_FILE), "weights": str(folders["weights"] / WEIGHTS_FILE)}
        write_json(job_file := file.with_name("job.json"), job | paths | {"settings": asdict(settings)})
        arguments = module_arguments(self.subject.python, "compile_backends.iree.runtime.worker", task, job_file, file)
        return Command(arguments, self._run_variables(config))

    def server(self, config: Config, folders: Folders, port: int, scratch: Path) -> Server:
        return self._served_model(config, folders).for_trial(self.subject.python, port, scratch)

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        return deployment.write(self.subject, self._served_model(config, folders), output)

    def _served_model(self, config: Config, folders: Folders) -> ServedModel:
        settings, scheduler = self.settings(config), plans.scheduler_settings(self.subject, config)
        served = deployment.served_model(self.subject, settings, scheduler, self._run_variables(config), folders)
        draft = self._draft(config)
        return deployment.with_draft(served, draft.backend.settings(draft.config), folders) if draft else served

    def _variables(self, config: Config) -> dict[str, str | None]:
        return variables(config, self._knobs)

    def _run_variables(self, config: Config) -> dict[str, str | None]:
        # numpy multiplies nothing here, and its BLAS would start a thread for each core.
        return {"OPENBLAS_NUM_THREADS": "1"} | self._variables(config)

    @functools.cached_property
    def _knobs(self) -> Sequence[Knob]:
        return self.knobs()
