"""The neuron backend: optimum-neuron compiles from the config alone, and shards the weights as it loads them."""

import json
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compile_backends.neuron.planner import CC_FLAGS, RUN_TIME_PREFIX, NeuronPlanner, compiler_options
from compile_backends.plugin import (
    EVERY_ADDRESS,
    PORT,
    VLLM_GUARD,
    BuildStep,
    Command,
    Config,
    Container,
    Deployment,
    Folders,
    Toolchain,
    ask,
    package_versions,
    source_digest,
    variables,
)
from compile_backends.runtime.cards import neuron as cores
from compile_backends.runtime.frameworks.older_config import for_transformers_4
from compile_backends.shared.static_batch import (
    SERVER_CAVEAT,
    StaticBatchBackend,
    Variables,
    record_versions,
    recorded_versions,
    require_release,
    those_set,
)
from search_spaces.model import hub as model_hub
from search_spaces.model.files import CONFIG
from search_spaces.units import GIB

_PACKAGES = ("optimum-neuron", "neuronx-cc", "neuronx-distributed", "torch-neuronx", "libneuronxla", "transformers")
_INSTALL = (
    "install optimum-neuron[neuronx]==0.4.5 with AWS's Neuron package index in an environment of its own, "
    "and name that interpreter in `backend.python`. On trn2 and trn3, AWS now points to vLLM: give --backend vllm"
)
_TORCH_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_DRIVER_CAVEAT = (
    "The image of optimum-neuron 0.4.5 has Neuron runtime 2.28, which does not start on Neuron driver 2.29 or later "
    "(SDK 2.31 on); `modinfo neuron` shows a node's driver. Use nodes with an older driver, or add "
    "`RUN apt-get update && apt-get install -y aws-neuronx-runtime-lib aws-neuronx-collectives` to the Dockerfile, "
    "for runtime 2.33 or later. That change has not been tried."
)
_UNRELEASED_CAVEAT = (
    "The study used a development version of optimum-neuron, which has no published image or wheel. Build the "
    "Dockerfile's base image from `docker/vllm/Dockerfile` in the checkout that the study used."
)
_SERVE = ("optimum-cli", "neuron", "serve", "--model", "model", "--port", str(PORT))
_USAGE = f"""On a host with the Neuron driver, and `requirements.txt` installed with AWS's Neuron package index:

```sh
{shlex.join(_SERVE)} --host 127.0.0.1
python run.py bench
```

The first serves the OpenAI API through vLLM, under the name `model`. `bench` repeats the trial's measurement with the
same code. Serve `model/` as it is: the compiler's flags live only in `model.pt`, and a new export would lose them."""


class NeuronBackend(NeuronPlanner, StaticBatchBackend):
    runtime = "neuron/runtime"

    def probe(self) -> Toolchain:
        versions, device = package_versions(self.subject.python, _PACKAGES, advice=_INSTALL), self.subject.device
        require_release(versions, "optimum-neuron", "0.4.5", _INSTALL)
        found = ask(self.subject.python, cores.__name__, advice=_INSTALL)
        missing = found["problem"] and (
            f"there is no NeuronCore here ({found['problem']}): on an instance with {device.name}, "
            "install aws-neuronx-dkms, aws-neuronx-runtime-lib, aws-neuronx-collectives and aws-neuronx-tools"
        )
        if found["family"] not in ("", device.architecture):
            missing = f"this instance has {found['family']}, not {device.architecture}"
        missing = self.why_chip_is_unsupported() or missing
        attached = [] if missing else list(map(str, found["cores"]))
        return Toolchain(versions, device.architecture, attached, missing, "" if missing else found["family"])

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        job = {
            "instance_type": toolchain.target,
            "batch_size": config["batch_size"],
            "context": self.subject.workload.context,
            "tp_degree": config["tp_degree"],
            "fields": {
                "fused_qkv": config["projections"] == "fused",
                "on_device_sampling": config["sampling"] == "device",
            },
            "flags": compiler_options(config),
        }
        environment = {k: v for k, v in self.run_variables(config).items() if not k.startswith(RUN_TIME_PREFIX)}
        # Without a device the library assumes trn1, a name that it also uses for inf2.
        environment["NEURON_PLATFORM_TARGET_OVERRIDE"] = "trn2" if self._is_trn2 else "trn1"

        def command(output: Path, _: Folders) -> Command:
            record_versions(output, toolchain)
            dtype = dict.fromkeys(["dtype", "torch_dtype"], _TORCH_DTYPES[config["dtype"]])
            whole = job | {"config": for_transformers_4(self._original_config()) | dtype}
            return self.task("compiler", "compile", output / "model.pt", whole, environment)

        key = job | {
            "model": self.checkpoint_key["model"],
            "dtype": config["dtype"],
            "variables": those_set(environment),
            "versions": toolchain.versions,
            "code": source_digest("neuron/runtime/compiler.py", "neuron/runtime/flags.py"),
        }
        return [BuildStep("module", key, command)]

    def _original_config(self) -> dict[str, Any]:
        """The language model's config as its makers wrote it. Tuner's newer transformers renames some fields."""
        model = self.model
        path = model_hub.download(model.location, model.revision, [CONFIG]) if model.revision else Path(model.location)
        given = json.loads((path / CONFIG if path.is_dir() else path).read_bytes())
        return dict(given.get("text_config") or given, model_type=self.shape.family)

    def run_settings(self, config: Config) -> Config:
        return those_set(self.run_variables(config))

    def run_variables(self, config: Config) -> Variables:
        """Unsets NEURON_CC_FLAGS: the study's flags reach the compiler another way, and the shell's must not."""
        return variables(config, self.knobs()) | {CC_FLAGS: None}

    def runtime_settings(self, config: Config) -> dict[str, Any]:
        return {"tp_degree": config["tp_degree"], "vocabulary": self.shape.vocabulary}

    def runtime_folders(self, folders: Folders) -> Folders:
        return {"module": folders["module"], "checkpoint": self.model.folder()}

    def pin(self, devices: Sequence[str]) -> dict[str, str]:
        return {cores.VISIBLE: cores.as_range(list(map(int, devices)))}

    def score_step(self, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep | None:
        """None if the graphs sample on the device, because they then return no logits."""
        return super().score_step(config, windows) if config["sampling"] == "host" else None

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        shutil.copytree(folders["module"], output / "model")
        self.copy_text_files(output / "model")
        self.copy_checkpoint(output / "model" / "checkpoint")
        settings = self.write_bench(config, output, {"module": "model", "checkpoint": "model/checkpoint"})
        versions = recorded_versions(folders)
        container = Container(
            [*VLLM_GUARD.install(output, EVERY_ADDRESS), *_SERVE, "--host", EVERY_ADDRESS],
            image=f"ghcr.io/huggingface/optimum-neuron-vllm:{versions['optimum-neuron']}",
            resources=self._resources(config["tp_degree"]),
            host_memory_bytes=3 * self.model.weight_bytes + 4 * GIB,  # the checkpoint, its cast copy and its shards
            variables=those_set(settings["variables"]),
            has_requirements=True,
            api_key_variable=VLLM_GUARD.key_variable,
            checks_key=True,
        )
        requirements = [f"{name}=={version}" for name, version in versions.items()]
        caveats = [SERVER_CAVEAT, _DRIVER_CAVEAT]
        if "dev" in versions["optimum-neuron"]:
            caveats.append(_UNRELEASED_CAVEAT)
        requirements.append("optimum-neuron[neuronx,vllm]")
        return Deployment(requirements, _USAGE, settings, container, caveats, self.subject.workload.context)

    @property
    def _is_trn2(self) -> bool:
        return self.subject.device.architecture == "trn2"

    def _resources(self, tp_degree: int) -> dict[str, int]:
        """The pod's resources: whole chips if possible, because the library misreads a list of single cores."""
        chips, rest = divmod(tp_degree, 4 if self._is_trn2 else 2)
        return {"aws.amazon.com/neuroncore": tp_degree} if rest else {"aws.amazon.com/neuron": chips}
