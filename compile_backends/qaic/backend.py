"""The qaic backend: QEfficient exports ONNX once for a model, and compiles a program from it for each config."""

import json
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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
    InputError,
    Toolchain,
    ask,
    package_versions,
    source_digest,
    variables,
)
from compile_backends.qaic.planner import QaicPlanner, chunk_tokens, compile_keywords
from compile_backends.runtime.cards import qaic as sdk
from compile_backends.shared.static_batch import (
    SERVER_CAVEAT,
    StaticBatchBackend,
    Variables,
    record_versions,
    recorded_versions,
    require_release,
    those_set,
)
from search_spaces.model.files import CONFIG

_PACKAGES, _SDK = ("QEfficient", "transformers", "torch", "onnx"), "qaic-apps-sdk"
_SOURCE = "QEfficient source"  # a key in the toolchain's versions: the commit of a development version
_LIBRARY = "github.com/quic/efficient-transformers"
_INSTALL = (
    f"install Qualcomm's Cloud AI Apps SDK 1.22, and the branch release/v1.22.0 of QEfficient ({_LIBRARY}) in an "
    "environment of its own, and name that interpreter in `backend.python`"
)
_GRAPH, _FP32_BYTES = "model.onnx", 4
_USAGE = """On a host with the Cloud AI Platform and Apps SDKs {sdk}, `requirements.txt` and Qualcomm's vLLM plugin:

```sh
{serve} --host 127.0.0.1
python run.py bench
```

The first serves the OpenAI API from the program in `qpc/`, under the name `model`, and compiles nothing. `bench`
repeats the trial's measurement with the same code."""
_IMAGE_CAVEAT = (
    "The image's tag is the release of the SDK that compiled the program. If Qualcomm has published none for it, build "
    "one from github.com/qualcomm/vllm-qaic. `device_group` in the server's command names the SoCs: change it where "
    "`qaic-util -q` gives other ids."
)
_UNPINNED_CAVEAT = (
    "The study used QEfficient {version}, a development version whose commit was not recorded, so `requirements.txt` "
    "names the main branch. Add `@` and the commit that the study used to that line."
)


class QaicBackend(QaicPlanner, StaticBatchBackend):
    runtime = "qaic/runtime"

    def probe(self) -> Toolchain:
        device = self.subject.device
        versions = package_versions(self.subject.python, _PACKAGES, advice=_INSTALL)
        require_release(versions, "QEfficient", "1.22", _INSTALL)
        found = ask(self.subject.python, sdk.__name__, str(self.cores), advice=_INSTALL)
        missing = found["problem"] and (
            f"there is no usable {device.name} here ({found['problem']}): on a host with the card, "
            "install the Cloud AI Platform SDK, and check with `qaic-util -q`"
        )
        versions[_SDK] = found["version"]
        if found["source"] and _is_development(versions):
            versions[_SOURCE] = found["source"]
        return Toolchain(versions, device.architecture, list(map(str, found["socs"])), missing, found["kind"])

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        if not self.model.has_weights:
            raise InputError(f"{self.model.location} has no safetensors weights, and qaic needs them to compile")
        options = compile_keywords(config, self._chunk(config), self.subject.workload.context, toolchain.target)
        environment = self.run_variables(config)

        def export(output: Path, _: Folders) -> Command:
            return self.task("compiler", "export", output / _GRAPH, {"checkpoint": str(self.model.folder())}, {})

        def compile_program(output: Path, folders: Folders) -> Command:
            record_versions(output, toolchain)
            job = {"onnx": str(folders["onnx"] / _GRAPH), "options": options}
            return self.task("compiler", "compile", output / "qpc", job, environment)

        graph = self.checkpoint_key | {
            "versions": {name: version for name, version in toolchain.versions.items() if name != _SDK},
            "code": source_digest("qaic/runtime/compiler.py"),
        }
        program = graph | {"sdk": toolchain.versions[_SDK], "options": options, "variables": those_set(environment)}
        weight_bytes = self.rough_memory_profile(config).weights.low * config["tp_degree"]
        graph_bytes = self.shape.parameters * _FP32_BYTES
        # The program contains the weights, so both steps need them even in a compile-only study.
        return [
            BuildStep("onnx", graph, export, size_bytes=graph_bytes, memory_bytes=graph_bytes),
            BuildStep("module", program, compile_program, size_bytes=weight_bytes, memory_bytes=graph_bytes),
        ]

    def _chunk(self, config: Config) -> int:
        return chunk_tokens(config, self.subject.workload.hardest.input_tokens)

    def run_settings(self, config: Config) -> Config:
        return those_set(self.run_variables(config))

    def run_variables(self, config: Config) -> Variables:
        return variables(config, self.knobs())

    def runtime_settings(self, config: Config) -> dict[str, Any]:
        sizes = {"context": self.subject.workload.context, "chunk": self._chunk(config)}
        knobs = {name: config[name] for name in ("batch_size", "tp_degree", "num_cores")}
        return knobs | sizes | {"vocabulary": self.shape.vocabulary}

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        shutil.copytree(folders["module"], output, dirs_exist_ok=True)
        self.copy_text_files(output / "model", CONFIG)
        settings, versions = self.write_bench(config, output, {"module": "."}), recorded_versions(folders)
        serve, environment = self._serve(config), those_set(settings["variables"])
        environment["VLLM_QAIC_QPC_PATH"] = "qpc"
        container = Container(
            [*VLLM_GUARD.install(output, EVERY_ADDRESS), *serve, "--host", EVERY_ADDRESS],
            image=f"ghcr.io/quic/cloud_ai_inference_vllm:{versions[_SDK]}",
            variables=environment,
            has_requirements=True,
            api_key_variable=VLLM_GUARD.key_variable,
            checks_key=True,
        )
        assignments = [f"{name}={shlex.quote(value)}" for name, value in environment.items()]
        usage = _USAGE.format(sdk=versions[_SDK], serve=" ".join([*assignments, shlex.join(serve)]))
        caveats = [SERVER_CAVEAT, _IMAGE_CAVEAT]
        if not (source := _pinned_source(versions)):
            caveats.append(_UNPINNED_CAVEAT.format(version=versions["QEfficient"]))
        requirement = f"QEfficient @ git+{source or f'https://{_LIBRARY}'}"  # the library pins its own dependencies
        return Deployment([requirement], usage, settings, container, caveats, self.subject.workload.context)

    def _serve(self, config: Config) -> list[str]:
        """The server's command. It is told the program's shapes, because its defaults differ from the library's."""
        shapes = {"num_cores": config["num_cores"], "prefill_seq_len": self._chunk(config)}
        plugin = {"device_group": list(range(config["tp_degree"])), "override_qaic_config": shapes}
        return [
            *("vllm", "serve", "model", "--port", str(PORT)),
            *("--max-model-len", str(self.subject.workload.context), "--max-num-seqs", str(config["batch_size"])),
            *(("--quantization", "mxfp6") if config["dtype"] == "mx6" else ()),
            *(("--kv-cache-dtype", "mxint8") if config["kv_dtype"] == "int8" else ()),
            *("--no-enable-prefix-caching", "--additional-config", json.dumps(plugin)),
        ]


def _is_development(versions: Mapping[str, str]) -> bool:
    """Many commits share a development version, such as 1.23.0.dev0, and no branch is named after it."""
    return "dev" in versions["QEfficient"]


def _pinned_source(versions: Mapping[str, str]) -> str | None:
    if _is_development(versions):
        return versions.get(_SOURCE)
    return f"https://{_LIBRARY}@release/v{versions['QEfficient']}"
