"""The gaudi backend: optimum-habana under the backend's interpreter. Graphs are built on the card, as a model runs."""

import functools
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib import resources
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from compile_backends.gaudi.planner import GaudiPlanner
from compile_backends.gaudi.runtime import fork
from compile_backends.gaudi.runtime.settings import LAZY_EXECUTIONS, MODEL_FOLDER, SCALES_FOLDER, GaudiSettings
from compile_backends.gaudi.signatures import WITHOUT_THE_FORK
from compile_backends.plugin import (
    EVERY_ADDRESS,
    LOOPBACK,
    OFFLINE,
    PERPLEXITY_FILE,
    PORT,
    VLLM_GUARD,
    BuildStep,
    Command,
    Config,
    Container,
    Deployment,
    Folders,
    ModelSource,
    Pace,
    Toolchain,
    TransformersBackend,
    ask,
    copy_code,
    find_cards,
    package_versions,
    shell,
    source_digest,
    task_command,
    variables,
    write_run_script,
)
from search_spaces.model import hub as model_hub
from search_spaces.model.files import TEXT_FILES, TOKENIZER
from search_spaces.study_file.space_parser import parse_space

_WORKER = "compile_backends.gaudi.runtime.worker"
_REQUIRED = ("optimum-habana", "habana-torch-plugin", "torch", "transformers")
_OPTIONAL = ("deepspeed", "neural-compressor-pt", "neural-compressor")
_ADVICE = "install Intel Gaudi's PyTorch and optimum-habana 1.21, and name their interpreter in backend.python"
# Variables left by a launcher or another job would choose the card, or make one card wait for others.
_INHERITED = ("WORLD_SIZE", "RANK", "LOCAL_RANK", "HLS_MODULE_ID", "QUANT_CONFIG")
_SPEED_ONLY = ("PT_HPU_RECIPE_CACHE_CONFIG", "OMP_", "LOG_LEVEL_", "HABANA_LOGS")
# Calibration and scoring use these settings, so that their results do not depend on the batch or its graphs.
_PLAINEST = {
    "batch_size": 1,
    "execution": "lazy",
    "limit_hpu_graphs": False,
    "bucket_size": 0,
    "reuse_cache": False,
    "bucket_internal": False,
    "prefill_logits": "all",
}
_ARITHMETIC = ("dtype", "kv_dtype", "tp_degree", "attention")

_LONGEST_PROMPT = 256

_IMAGE = "vault.habana.ai/gaudi-docker/1.24.1/ubuntu24.04/habanalabs/vllm-0.26.0-ptupstream-2.11.0:latest"
_QUANTIZATION_FILE = "vllm-fp8.json"
# vLLM names its layers differently, so it cannot use the recorded ranges. Dynamic scaling needs none.
_DYNAMIC_FP8 = {
    "mode": "QUANTIZE",
    "observer": "maxabs",
    "dynamic_quantization": True,
    "scale_method": "act_maxabs_pcs_pow2_weight_maxabs_pts_pow2_hw",
    "scale_format": "CONST",
    "blocklist": {"types": ["KVCache", "VLLMKVCache", "Matmul", "B2BMatmul"]},
    "dump_stats_path": "",
}
_USAGE = f"""```sh
sh serve.sh            # where vllm-gaudi is installed; further arguments go to `vllm serve`
python run.py bench    # where optimum-habana is installed, as it was for the study
```

`serve.sh` answers OpenAI's clients at `http://127.0.0.1:{PORT}/v1`. `bench` repeats the trial's measurement with the
same code. The two need different releases of transformers, and so environments of their own."""
_ANOTHER_ENGINE = (
    "Throughput, latencies and peak memory were measured on optimum-habana, and vLLM is another engine: none of them "
    "carries over. vLLM is given dtype, tp_degree, batch_size and the context; the other knobs and the study's "
    "variables have no counterpart there."
)
_ANOTHER_FP8 = (
    "The perplexity does not carry over either: the trial used recorded FP8 scales, while vLLM finds its scales as it "
    "runs and keeps its KV cache in bf16. To use recorded scales, calibrate with vllm-gaudi's own script, and name its "
    "file in QUANT_CONFIG."
)


class GaudiBackend(GaudiPlanner, TransformersBackend):
    compile_timeout_seconds = 3600  # covers computing the reference perplexity on the host
    pace = Pace(build_seconds=0, start_seconds=180)
    run_timeout_seconds = 3600  # a 70B model can take ten minutes to build its graphs

    def probe(self) -> Toolchain:
        versions = package_versions(self.subject.python, _REQUIRED, _OPTIONAL, advice=_ADVICE)
        found = replace(find_cards(self.subject, advice=_ADVICE), versions=versions)
        if found.missing or self._has_fork() or not self._searches_lazy_mode():
            return found
        missing = f"{self.subject.python} has stock PyTorch {versions['torch']}, and {WITHOUT_THE_FORK}"
        return replace(found, devices=[], missing=missing)

    def _has_fork(self) -> bool:
        return bool(ask(self.subject.python, fork.__name__, advice=_ADVICE))

    def _searches_lazy_mode(self) -> bool:
        if not self.subject.model or not self.subject.space:
            return True
        executions = parse_space(self.knobs(), self.subject.space).dimensions.get("execution", LAZY_EXECUTIONS)
        return any(execution in LAZY_EXECUTIONS for execution in executions)

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        """Only FP8 has a build step: it records tensor ranges, which are valid for one kind of card and tp_degree."""
        if config["dtype"] != "fp8":
            return []
        step = self._device_step("scales", "calibrate", "ranges", config, prompts=self._calibration_prompts)
        return [replace(step, key={**step.key, "versions": toolchain.versions})]

    @functools.cached_property
    def _calibration_prompts(self) -> list[list[int]]:
        return calibration_prompts(self.model)

    def score_step(self, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep:
        return self._device_step("score", "score", PERPLEXITY_FILE, config, windows=windows)

    def answer_command(self, config: Config, folders: Folders, job: Mapping[str, Any], file: Path) -> Command:
        return self._plain_worker("answer", config, folders, file, **job)

    def _plain_worker(self, task: str, config: Config, folders: Folders, file: Path, **job: Any) -> Command:
        plain = {**config, **_PLAINEST} | ({} if self._has_fork() else {"execution": "eager"})
        settings = self._settings(plain, least_input_tokens=0, least_output_tokens=0, equal_prompts=True)
        return self._worker(task, plain, settings, folders, file, **job)

    def _device_step(self, name: str, task: str, file: str, config: Config, **job: Any) -> BuildStep:
        plain = {**config, **_PLAINEST}

        def command(output: Path, folders: Folders) -> Command:
            return self._plain_worker(task, config, folders, output / file, **job)

        key = {
            **{knob: config[knob] for knob in _ARITHMETIC},
            "variables": {
                n: value for n, value in self._variables(plain).items() if value and not n.startswith(_SPEED_ONLY)
            },
            "device": self.subject.device.name,
            "code": source_digest("gaudi/runtime", "runtime/frameworks"),
        }
        return BuildStep(name, self.checkpoint_key | key | job, command, kind="device", needs_weights=True)

    def run_command(self, config: Config, folders: Folders, request: Path) -> Command:
        return self._worker("measure", config, self._settings(config), folders, request)

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        self.copy_checkpoint(output / MODEL_FOLDER, *TEXT_FILES)
        if "scales" in folders:
            shutil.copytree(folders["scales"], output / SCALES_FOLDER, copy_function=shutil.copyfile)
        return _write_export(self.model.short_name, self._settings(config), self._variables(config), output)

    def _worker(
        self, task: str, config: Config, settings: GaudiSettings, folders: Folders, file: Path, **job: Any
    ) -> Command:
        job |= {"checkpoint": str(self.model.folder()), "settings": asdict(settings)}
        job |= {"scales": str(folders["scales"])} if "scales" in folders else {}
        return task_command(self.subject.python, _WORKER, task, file, job, self._variables(config))

    def _settings(self, config: Config, **changes: Any) -> GaudiSettings:
        workload = self.subject.workload
        requests = (*workload.requests, workload.hardest)
        shapes: dict[str, Any] = {
            "max_context": workload.context,
            "least_input_tokens": min(request.input_tokens for request in requests),
            "least_output_tokens": min(request.output_tokens for request in requests),
            "equal_prompts": len({request.input_tokens for request in workload.requests}) == 1,
        }
        return GaudiSettings(**{name: config[name] for name in (*_PLAINEST, *_ARITHMETIC)} | shapes | changes)

    def _variables(self, config: Config) -> dict[str, str | None]:
        is_lazy = config["execution"] in LAZY_EXECUTIONS
        own: dict[str, str | None] = {**OFFLINE, **dict.fromkeys(_INHERITED), "EXPERIMENTAL_WEIGHT_SHARING": "FALSE"}
        own["PT_HPU_LAZY_MODE"] = "1" if is_lazy else "0"  # its default differs between releases
        if not is_lazy:
            own["PT_ENABLE_INT64_SUPPORT"] = "1"
        if config["tp_degree"] > 1:
            own["PT_HPU_ENABLE_LAZY_COLLECTIVES"] = "true"
        if config["limit_hpu_graphs"] and config["bucket_internal"] and not config["reuse_cache"]:
            own["PT_HPUGRAPH_DISABLE_TENSOR_CACHE"] = "1"  # the library then clears the graphs' inputs
        given = variables(config, self.knobs())
        return own | {name: value for name, value in given.items() if value is not None or name not in own}


def calibration_prompts(model: ModelSource) -> list[list[int]]:
    """One prompt per paragraph, all of one length so that they share a graph. Empty if there is no tokenizer."""
    if not model.has_tokenizer:
        return []
    folder = model_hub.download(model.location, model.revision, [TOKENIZER]) if model.revision else model.folder()
    text = resources.files(__package__).joinpath("calibration_text.txt").read_text(encoding="utf-8")
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    prompts = [tokenizer.encode(paragraph).ids for paragraph in text.split("\n\n")]
    length = min(_LONGEST_PROMPT, *map(len, prompts))
    return [prompt[:length] for prompt in prompts]


def _write_export(name: str, settings: GaudiSettings, variables: Mapping[str, str | None], output: Path) -> Deployment:
    copy_code(output, "runtime/frameworks", "gaudi/runtime", "runtime/launch.py", "runtime/serving/integrity.py")
    write_run_script(output, "compile_backends.gaudi.runtime.worker")
    command = [
        *("vllm", "serve", MODEL_FOLDER, f"--served-model-name={name}", f"--port={PORT}", "--block-size=128"),
        f"--dtype={'float32' if settings.dtype == 'fp32' else 'bfloat16'}",
        f"--max-model-len={settings.max_context}",
        f"--max-num-seqs={settings.batch_size}",
        f"--tensor-parallel-size={settings.tp_degree}",
    ]
    environment, caveats = {}, [_ANOTHER_ENGINE]
    if settings.dtype == "fp8":
        (output / _QUANTIZATION_FILE).write_text(json.dumps(_DYNAMIC_FP8, indent=2) + "\n")
        command.append("--quantization=inc")
        environment["QUANT_CONFIG"] = _QUANTIZATION_FILE
        caveats.append(_ANOTHER_FP8)
    defaults = [f'export {variable}="${{{variable}:-{value}}}"' for variable, value in environment.items()]
    serve = shell.join([*VLLM_GUARD.install(output, LOOPBACK), *command, f"--host={LOOPBACK}"])
    shell.write_script(output / "serve.sh", ['cd "$(dirname "$0")" || exit', *defaults, f'exec {serve} "$@"'])
    container = Container(
        [*VLLM_GUARD.install(output, EVERY_ADDRESS), *command, f"--host={EVERY_ADDRESS}"],
        _IMAGE,
        variables=environment,
        api_key_variable=VLLM_GUARD.key_variable,
        checks_key=True,
    )
    recorded = {"runtime": asdict(settings), "variables": variables}
    return Deployment([], _USAGE, recorded, container, caveats, settings.max_context)
