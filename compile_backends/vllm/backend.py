"""The `vllm` backend. It drives `vllm serve` by its command line and HTTP, under any interpreter that has it."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from compile_backends.harness import write_json
from compile_backends.plugin import (
    OFFLINE,
    VLLM_GUARD,
    BuildStep,
    Command,
    Config,
    Counters,
    Deployment,
    EngineBackend,
    Folders,
    KeyGuard,
    Pace,
    Report,
    Server,
    Site,
    Toolchain,
    TransformersBackend,
    variables,
)
from compile_backends.vllm.planner import VllmPlanner
from compile_backends.vllm.space.rules import lossy_settings
from compile_backends.vllm.start import deployment, hub_models
from compile_backends.vllm.start.launch import (
    API_KEY_VARIABLE,
    CONFIG_FILE,
    MAIN_MODULE,
    PATIENT_OPTIONS,
    PATIENT_OPTIONS_SINCE,
    PATIENT_VARIABLES,
    PRIVATE,
    Launch,
)
from compile_backends.vllm.start.toolchain import probe
from compile_backends.vllm.startup_log import read_startup, settled_knobs
from compile_backends.vllm.target import flag_options, speculation_of
from search_spaces.knobs import config_key
from search_spaces.model.files import local_companions
from search_spaces.privacy.keys import looks_secret

_STEP, _PROBED_FILE = "engine", "probed.json"
_COUNTERS = Counters("vllm:num_preemptions_total", "vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total")
_FORMAT_KNOBS = ("dtype", "activation_dtype", "kv_dtype", "attention_backend")  # others change only the order of sums
_LONGEST_SOCKET_FOLDER = 70  # a socket's path has at most 107 bytes, and vLLM adds a UUID


class VllmBackend(VllmPlanner, EngineBackend, TransformersBackend):
    device_flags = ("--device-ids", "--device_ids")
    variable_prefix = "VLLM_"
    api_key_variable = API_KEY_VARIABLE
    pace = Pace(build_seconds=60, start_seconds=45)

    def probe(self) -> Toolchain:
        return probe(self.subject)

    def options_for(self, toolchain: Toolchain) -> Mapping[str, Any]:
        """The installed release decides the defaults, whatever release the study file planned for."""
        return {"version": toolchain.versions["vllm"]} if toolchain.versions else {}

    def release_name(self, toolchain: Toolchain) -> str:
        return f"vLLM {toolchain.versions['vllm']}"

    def unmeasured_limits(self) -> Collection[str]:
        """Its log gives the memory of a GPU, and its server is scored."""
        return ["output_difference"]

    def pin(self, devices: Sequence[str]) -> dict[str, str]:
        name = self.platform.own_visible_devices
        return {name: ",".join(devices)} if name else super().pin(devices)

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        """vLLM compiles as it starts, into a cache of its own, so this step only records what the probe found.

        Its key changes whenever that cache is missed, which tells the sampler what a config will cost.
        """
        probed = {"version": toolchain.versions.get("vllm"), "variables": toolchain.target_details}

        def command(output: Path, _: Folders) -> Command:
            write_json(output / _PROBED_FILE, probed)
            return Command(["true"])

        at_run_time = {knob.name for knob in self.knobs() if not knob.compile_time}
        is_eager = config.get("enforce_eager") or config.get("optimization_level") == 0
        compiled = None if is_eager else config_key({n: value for n, value in config.items() if n not in at_run_time})
        key = {"compiled": compiled, "probed": probed, "versions": toolchain.versions, "target": toolchain.target}
        return [BuildStep(_STEP, self.checkpoint_key | key, command, needs_weights=True)]

    def launch(self, config: Config, folders: Folders, site: Site) -> Server:
        address = ["--host", site.host, "--port", site.port]
        if site.is_export:  # `write_deployment` writes the config file and the variables
            return Server([*deployment.VLLM, "serve", "--config", CONFIG_FILE, *address])
        model = self.loaded_model(config)
        launch = hub_models.for_trial(self._launch(config, folders), model)
        file = launch.write_config(site.folder, {"model": str(model.folder())})
        # A plugin with a variable of its own refuses the vendor's usual one, which Ray may have set.
        unset = dict.fromkeys(super().pin([])) if self.platform.own_visible_devices else {}
        sockets = {"VLLM_RPC_BASE_PATH": str(site.folder)} if len(bytes(site.folder)) <= _LONGEST_SOCKET_FOLDER else {}
        return Server(
            [self.subject.python, "-m", MAIN_MODULE, "serve", "--config", file, *address],
            {**unset, **sockets, **OFFLINE, **launch.variables},
            vocabulary=self.shape.vocabulary,
            counters=_COUNTERS,
            has_prompt_logprobs=self.platform.has_prompt_logprobs,
            cache_variable=None if launch.variables.get("VLLM_CACHE_ROOT") else "VLLM_CACHE_ROOT",
        )

    def reference_step(self, windows: Sequence[Sequence[int]]) -> None:  # type: ignore[override]
        """The reference is the perplexity that an unquantized trial's server gives."""

    def lossy_settings(self, config: Config) -> list[str]:
        return lossy_settings(self.target.loading(config), config)

    def served_quality_key(self, config: Config) -> Mapping[str, Any] | None:
        """The study's own flags and variables count too, since any of them may change the arithmetic."""
        if not self.platform.has_prompt_logprobs:
            return None
        own: dict[str, Any] = {"flags": flag_options(config), "variables": variables(config, self.knobs())}
        own |= {"checkpoint": self.loaded_model(config).fingerprint}
        if (method := speculation_of(config)) != "none":  # it should change no reply, which has to be seen
            own |= {"speculation": method}
        return self.checkpoint_key | own | {name: config.get(name) for name in _FORMAT_KNOBS}

    def read_server_log(self, config: Config, report: Report, output: str) -> Report:
        start_up = read_startup(output)
        return replace(
            report,
            peak_bytes=self.peak_bytes(config, start_up) or report.peak_bytes,
            kv_pool_tokens=start_up.kv_pool_tokens,
            compile_seconds=start_up.compile_seconds,
            settled=dict(settled_knobs(self.target, config, start_up)),
        )

    def key_guard(self) -> KeyGuard:
        return VLLM_GUARD

    def script_set_up(self, server: Server) -> list[str]:
        return ["# Starts vLLM as the study measured it.", deployment.SET_UP]

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        model = self.loaded_model(config)
        launch = hub_models.for_export(self._launch(config, folders), model, output)
        if not model.revision:
            source = model.folder()
            as_mistral = [file.name for pattern in hub_models.MISTRAL_WEIGHTS for file in source.glob(pattern)]
            self.copy_checkpoint(output / deployment.MODEL_FOLDER, *local_companions(source), *as_mistral, of=model)
            hub_models.gather_code(output / deployment.MODEL_FOLDER, launch.options)
        guarded = super().write_deployment(config, folders, output)
        return deployment.complete(guarded, launch, self.target.loading(config), config, output)

    def _launch(self, config: Config, folders: Folders) -> Launch:
        probed = json.loads((folders[_STEP] / _PROBED_FILE).read_text())
        name = self.model.location if self.model.revision else self.model.short_name
        options: dict[str, Any] = {"served-model-name": name}
        chosen = hub_models.with_whole_paths(self.engine_options(config), self.subject.folder)
        if chosen.keys() & {"tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size"}:
            options["distributed-executor-backend"] = "mp"  # inside a Ray task, vLLM could choose Ray by itself
            options |= PATIENT_OPTIONS if self.release >= PATIENT_OPTIONS_SINCE else {}
        on_cpu = {"VLLM_TARGET_DEVICE": "cpu"} if self.subject.device.is_cpu else {}
        # Nothing that looks like a key may reach an export, whatever the cache holds.
        inherited = {name: value for name, value in probed["variables"].items() if not looks_secret(name, value)}
        environment = {**PATIENT_VARIABLES, **inherited, **PRIVATE, **on_cpu, **self.engine_variables(config)}
        return Launch(probed["version"], options | chosen, environment)
