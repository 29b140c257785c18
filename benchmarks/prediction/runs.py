"""Reads three tables of public measurements as configs of our vLLM planner, whichever engine ran them.

No row is left out for what it measured. No table gives the cache's format, so it is what the published checkpoint asks
for; the scheduler has vLLM's defaults.
"""

import csv
import functools
import json
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from search_spaces.model.source import ModelSource, find_model
from search_spaces.study_file.definition import parse_definition
from search_spaces.workload import RequestLengths
from tuner.planning.what_if import FitVerdict, WhatIf
from tuner.study.problem import make_planner

Row = dict[str, str]

_ONE_MACHINE = 8
_B300 = {"name": "b200", "memory": "268GiB"}  # it has the B200's bandwidth and 16-bit rate
_NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}
_FORMATS = {
    "published": None,
    "16-bit": {},
    "fp8": {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"},
    "fp8_block": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "nvfp4": _NVFP4,
    "nvfp4 experts": _NVFP4 | {"exclude_modules": ["*self_attn*", "*linear_attn*"]},
}
# A pattern for a table's name of a model, the folder of its config, and the family that is left out with it.
_MODELS = (
    ("DeepSeek-(R1|V3$|V3.1)", "deepseek-r1", "deepseek"),
    ("Kimi-K2.5", "kimi-k2.5", "kimi"),
    ("GLM-5$", "glm-5.1-fp8", "glm-5"),
    ("Qwen3.5-397B", "qwen3.5-397b-fp8", "qwen3.5"),
    ("gpt-oss-120b", "gpt-oss-120b", "gpt-oss"),
    ("gpt-oss-20b", "gpt-oss-20b", "gpt-oss"),
    (r"Llama-3(\.1)?-70B", "llama-3.1-70b", "llama-70b"),
    (r"Llama-3(\.1)?-8B", "llama-3.1-8b", "llama-8b"),
    ("Llama-2-70b", "llama-2-70b", "llama-70b"),
    ("Llama-2-7b", "llama-2-7b", "llama-8b"),
    ("Mistral-7B", "mistral-7b", "llama-8b"),
    ("Mixtral-8x7B", "mixtral-8x7b", "mixtral"),
    ("Qwen2-7B", "qwen2.5-7b", "qwen2-7b"),
    ("Qwen2-72B", "qwen2.5-72b", "qwen2-72b"),
    ("Qwen3-235B", "qwen3-235b-a22b-fp8", "qwen3-235b"),
    ("Qwen3-32B", "qwen3-32b", "qwen3-32b"),
    ("Qwen3-8B", "qwen3-8b", "qwen3-8b"),
)
_ARGONNE_DEVICES = {
    "Nvidia A100 GPU": "a100-40gb",
    "Nvidia H100 GPU": "h100",
    "AMD MI300X GPU": "mi300x",
    "Habana Gaudi2": "gaudi2",
}
_GPUSTACK_KNOBS = {"-tp": "tp_degree", "--max-num-batched-tokens": "max_num_batched_tokens"}
_GPUSTACK_KNOBS |= {"--max-model-len": "max_model_len"}


class LeftOutError(Exception):
    """Carries the reason."""


@dataclass(frozen=True)
class PublicRun:
    source: str
    engine: str
    family: str
    what_if: WhatIf
    verdict: FitVerdict
    request: RequestLengths
    clients: int
    turns: int  # the requests of each client
    measured: dict[str, float]

    @property
    def vendor(self) -> str:
        return self.what_if.planner.subject.device.family


@dataclass
class Tables:
    measurements: Path
    models: Path
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)

    def runs(self) -> list[PublicRun]:
        readers = {"aiconfigurator": self._aiconfigurator, "gpustack": self._gpustack, "argonne": self._argonne}
        runs = []
        for source, read in readers.items():
            for row in self._rows(source):
                try:
                    runs.append(read(row))
                except LeftOutError as reason:
                    self.left_out[source, str(reason)] += 1
        return runs

    def _rows(self, source: str) -> Iterator[Row]:
        """A row without a command goes on with the one above."""
        options = ""
        with (self.measurements / f"{source}.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                options = row.get("options") or options
                yield row | {"options": options}

    def _aiconfigurator(self, row: Row) -> PublicRun:
        """Its first-token times grow as they would if each client sent ten requests, as InferenceMAX's do."""
        degree, groups = int(row["tp_size"]), int(row["attention_dp_size"] or 1)
        if row["system"] == "gb200" or degree * groups > _ONE_MACHINE:
            raise LeftOutError("it names more than one machine's devices")
        name, stored = row["model_path"], row["gemm_quant_mode"] or "16-bit"
        if "Llama" not in name and stored != "16-bit":
            stored = "nvfp4 experts" if stored == "nvfp4" and "gpt-oss" not in name else "published"
        knobs = {"tp_degree": degree} | ({"data_parallel_size": groups} if groups > 1 else {})
        measured = {"time_per_output_token": float(row["silicon_tpot_ms"]) / 1000}
        if first := float(row["silicon_ttft_ms"] or 0) / 1000:
            # The table has no throughput, but a closed loop's follows from its latencies.
            reply = first + measured["time_per_output_token"] * (int(row["osl"]) - 1)
            measured |= {"time_to_first_token": first, "throughput": int(row["batch_size"]) * int(row["osl"]) / reply}
        return PublicRun(
            "aiconfigurator",
            row["backend"],
            *self._judged(name, stored, row["system"].removesuffix("_sxm"), knobs, int(row["isl"]), int(row["osl"])),
            clients=int(row["batch_size"]),
            turns=10,
            measured=measured,
        )

    def _gpustack(self, row: Row) -> PublicRun:
        device = next((name for name in ("a100", "h100", "h200") if name in row["page"]), None)
        if not device:
            raise LeftOutError("the catalog lacks its device")
        words = [word for word in shlex.split(row["options"].replace("'", "")) if word != "--async-scheduling"]
        if words[:2] != ["vllm", "serve"] or set(words[3::2]) - _GPUSTACK_KNOBS.keys():
            raise LeftOutError("it is not a plain `vllm serve`")
        requests = int(row["requests"])
        prompt, reply = (round(int(row[f"{kind}_tokens_total"]) / requests) for kind in ("input", "output"))
        if not row["max_concurrency"] and 200 < prompt < 250:
            raise LeftOutError("it sends all of ShareGPT's uneven requests at once, and gives only their mean")
        knobs = {_GPUSTACK_KNOBS[name]: int(value) for name, value in zip(words[3::2], words[4::2], strict=True)}
        stored = "published" if "gpt-oss" in words[2] or "DeepSeek" in words[2] else "16-bit"
        stored = "fp8_block" if words[2].endswith("FP8") else stored
        clients = int(row["max_concurrency"] or requests)
        return PublicRun(
            "gpustack",
            "vllm",
            *self._judged(words[2], stored, device.replace("a100", "a100-80gb"), knobs, prompt, reply),
            clients=clients,
            turns=requests // clients,
            measured={
                "time_per_output_token": float(row["mean_tpot_ms"]) / 1000,
                "time_to_first_token": float(row["mean_ttft_ms"]) / 1000,
                "throughput": float(row["output_tokens_per_s"]),
            },
        )

    def _argonne(self, row: Row) -> PublicRun:
        """It times whole batches, so it gives neither latency."""
        if not (device := _ARGONNE_DEVICES.get(row["Hardware"])):
            raise LeftOutError("the catalog lacks its device")
        if row["Framework"] not in ("vLLM", "TensorRT-LLM") and device != "gaudi2":
            raise LeftOutError("it ran llama.cpp or DeepSpeed-MII, which are not predicted")
        length, batch = int(row["Input Output Length"]), int(row["Batch Size"])
        knobs = {"tp_degree": int(row["Num of Hardware"])}
        return PublicRun(
            "argonne",
            row["Framework"].lower(),
            *self._judged(row["Model"], "16-bit", device, knobs, length, length),
            clients=batch,
            turns=1,
            measured={"throughput": batch * length / float(row["Latency"])},
        )

    def _judged(
        self, name: str, stored: str, device: str, knobs: dict[str, int], prompt: int, reply: int
    ) -> tuple[str, WhatIf, FitVerdict, RequestLengths]:
        if not (known := next((each for each in _MODELS if re.search(each[0], name)), None)):
            raise LeftOutError("its model's config is not at hand")
        _, folder, family = known
        judged = _judge(self.models / folder, stored, device, tuple(knobs.items()), prompt, reply)
        if judged[1].objections:
            raise LeftOutError("vLLM refuses its layout")
        return family, *judged, RequestLengths(input_tokens=prompt, output_tokens=reply)


@functools.cache
def _judge(
    folder: Path, stored: str, device: str, knobs: tuple[tuple[str, int], ...], prompt: int, reply: int
) -> tuple[WhatIf, FitVerdict]:
    study = {
        "model": folder.name,
        "device": _B300 if device == "b300" else device,
        "backend": "vllm",
        "workload": {"input_tokens": prompt, "output_tokens": reply},
    }
    definition = parse_definition(study)
    what_if = WhatIf.of(definition, make_planner(definition, Path(), _model(folder, stored)))
    return what_if, what_if.verdict(dict(knobs))


@functools.cache
def _model(folder: Path, stored: str) -> ModelSource:
    config: dict[str, Any] = json.loads((folder / "config.json").read_text())
    if (quantization := _FORMATS[stored]) is not None:
        config.get("text_config", {}).pop("quantization_config", None)
        config.pop("quantization_config", None)
        config |= {"quantization_config": quantization} if quantization else {}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(config, file)
        file.flush()
        return find_model(file.name, Path(), config_only=True)
