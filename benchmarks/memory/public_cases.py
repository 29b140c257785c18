"""Compares `tuner estimate` with public reports, and exits with 1 if it gets one wrong.

    python benchmarks/memory/public_cases.py CASES

CASES holds `models/NAME/config.json`, `models/parameters.json` (published counts, by name) and two JSONL files.
A line of `shapes.jsonl` has `model`, `parameters` and `kv_bytes_per_token`. A line of `fit.jsonl` has `id`, `model`,
`device`, `input_tokens`, `output_tokens`, `knobs`, `ran`, `measured` and perhaps `backend`.

These are other people's runs. The configs were reconstructed from public facts, and settings that a report leaves out
were assumed. Sizes are GiB.

- Published parameter counts: 13 of 13 exact
- Parameters and KV bytes a token of Gemma 4, Qwen3.5, Nemotron 3, MiniMax-M2, Qwen3-VL, GLM-4.7 and gpt-oss: 7 of 7
  exact
- 16-bit weights against vLLM's logs (https://github.com/llm-d-incubation/llm-d-planner) on H100, 3 models: within 0.6%
- Quantized weights as servers loaded them (MXFP4, AWQ and two in FP8), from configs alone: 4 of 4 within 0.8%
- KV bytes for a token, 4 reports: within 0.01%
- Configs that ran, and are not `too_big`: 17 of 17 (14 `fits`, 3 `tight`)
- Configs that lacked memory, and are not `fits`: 3 of 3 (2 `too_big`, 1 `tight`)

No report checks GPTQ, NVFP4, Quark or integer compressed-tensors; their sizes follow the formats' definitions.

- Llama-2-70B, 8 Gaudi2, batch 2 (https://github.com/huggingface/optimum-habana/pull/422). Measured: 16.98. Predicted:
  16.99. Range: 16.5 to 18.9.
- Mistral-7B, fp8, Gaudi2, batch 120 (https://github.com/huggingface/optimum-habana/pull/918). Measured: 93.82.
  Predicted: 92.37. Range: 50.2 to 135.9.
- Llama-2-70B, 8 Gaudi3, 40,960 tokens in (https://github.com/huggingface/optimum-habana/pull/1854). Measured: 72.98.
  Predicted: 72.60. Range: 37.2 to 99.5.
- Qwen2.5-7B, A100, 30,720 tokens in (https://github.com/QwenLM/Qwen3). Measured: 19.97. Predicted: 20.40. Range: 18.3
  to 26.5.
- Qwen2.5-32B in AWQ, RTX 4090, 2,211 tokens in. Measured: 20.27. Predicted: 19.29. Range: 18.5 to 22.2.

- Llama-2-7B aborted on Inferentia2 (https://github.com/aws-neuron/transformers-neuronx/issues/49), with 8.3 of weights
  and cache: `tight`: 8.4 to 17.1 of 16
- Llama-2-7B in NF4 failed on Arc, because of a SYCL variable: `fits`: 5.4 of 15.9
- Amber failed in fp16 on Cloud AI 100 (https://github.com/quic/cloud-ai-sdk/issues/5), and took 8.07 in mx6: `tight`:
  15.6 of 15; suggests mx6, which `fits` at 8.07
- Llama-3.1-8B was refused 11,820,072,960 bytes on MI300X (https://github.com/iree-org/iree/issues/19812): the largest
  allocation is the logits, of exactly that size
- CodeGen failed on Gaudi2D (https://github.com/huggingface/optimum-habana/issues/1314): unsupported there (no FP32
  matmul), supported on Gaudi2

The first four peaks above are not independent tests, which is why the ranges are so much wider than the errors.

These constants were fitted to reports:

- Neuron's rings, code and collectives: the Inferentia2 incident, and two more reports in the same repository
- Qualcomm's overhead: Amber in mx6, alone
- Gaudi's runtime, and which buffers are alive in prefill: the three Gaudi runs
- Gaudi's copies of the cache: Llama-2-13B at batch 128 (https://github.com/huggingface/optimum-habana/pull/395)
- PyTorch's copies of the hidden state: the A100 run
- The high end of quantized weights: gpt-oss-20b, which vLLM holds in 13.64 on an H100 and 12.88 on an RTX 3090
- The high end on Arc: Qwen-7B failing in fp16 (https://github.com/intel/ipex-llm/issues/11219)
- PyTorch's process on a CPU: SmolLM2-135M in fp32 and bf16, measured on an AMD EPYC under Linux

Parameter counts, likely weights and KV bytes have no fitted constant.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from search_spaces.model.config import read_config
from search_spaces.shapes.reader import read_shape
from search_spaces.study_file.definition import parse_definition
from search_spaces.units import GIB
from tuner.planning.estimation import estimate_config

Check = tuple[str, str, bool]  # what, the figures, whether they are right
# Reports that name no backend and did not come from today's vLLM. `iree` sizes a checkpoint as it is stored.
_OTHER_ENGINES = {
    "gaudi2-llama2-70b-tp8-bs2": "gaudi",
    "rtx3090-gpt-oss-20b-mxfp4": "iree",
    "rtx4090-qwen25-32b-awq": "iree",
}
_WEIGHT_TOLERANCE, _CACHE_TOLERANCE = 0.01, 0.001


def estimate(cases: Path, model: str, device: str, tokens: tuple[int, int], backend: str | None = None, **knobs: Any):
    workload = {"input_tokens": tokens[0], "output_tokens": tokens[1]}
    content = {"model": str(cases / "models" / model), "device": device, "backend": backend, "workload": workload}
    return estimate_config(parse_definition(content), knobs).as_json()


def verdict(result: dict[str, Any]) -> str:
    low, peak, high, limit = (result[f"{name}_bytes"] / GIB for name in ("low", "peak", "high", "limit"))
    return f"{result['fit']}: {peak:.2f} GiB ({low:.2f} to {high:.2f}) of {limit:.2f}"


def parameter_counts(cases: Path) -> Iterator[Check]:
    for model, published in json.loads((cases / "models/parameters.json").read_text()).items():
        counted = read_shape(read_config(cases / "models" / model / "config.json")).parameters
        yield model, f"{counted:,} parameters, published {published:,}", counted == published


def shapes(cases: Path) -> Iterator[Check]:
    for case in map(json.loads, (cases / "shapes.jsonl").read_text().splitlines()):
        result = estimate(cases, case["model"], "h100", (128, 64))
        for key in ("parameters", "kv_bytes_per_token"):
            yield case["model"], f"{key} {result[key]:,}, expected {case[key]:,}", result[key] == case[key]


def reports(cases: Path) -> Iterator[Check]:
    for case in map(json.loads, (cases / "fit.jsonl").read_text().splitlines()):
        tokens, name, measured = (case["input_tokens"], case["output_tokens"]), case["id"], case["measured"]
        backend = case.get("backend") or _OTHER_ENGINES.get(name)
        result = estimate(cases, case["model"], case["device"], tokens, backend, **case["knobs"])
        wrong, happened = ("too_big", "ran") if case["ran"] else ("fits", "failed")
        yield name, f"{happened}; {verdict(result)}", result["fit"] != wrong
        if weights := measured.get("weights_gib"):
            error = result["parts"]["weights"] / GIB / weights - 1
            yield name, f"weights {error:+.2%}", abs(error) <= _WEIGHT_TOLERANCE
        if per_token := measured.get("kv_bytes_per_token"):
            error = result["kv_bytes_per_token"] / per_token - 1
            yield name, f"KV bytes per token {error:+.3%}", abs(error) <= _CACHE_TOLERANCE
        if peak := measured.get("peak_gib", 0) * GIB:
            in_range = result["low_bytes"] <= peak <= result["high_bytes"]
            yield name, f"peak {result['peak_bytes'] / peak - 1:+.1%} of {peak / GIB:.2f} GiB", in_range


def incidents(cases: Path) -> Iterator[Check]:
    result = estimate(cases, "llama-2-7b", "inf2", (1024, 1024), dtype="fp16", tp_degree=2, batch_size=4)
    yield "Inferentia2, DMA rings", verdict(result), result["fit"] != "fits"

    result = estimate(cases, "llama-2-7b", "arc-a770", (1024, 128), dtype="nf4")
    yield "Arc, not a lack of memory", verdict(result), result["fit"] == "fits"

    amber = (cases, "amber-7b", "ai100-standard", (1024, 1024))
    result = estimate(*amber, dtype="fp16", prefill_chunk=256)
    suggested = {"dtype": "mx6"} in result["suggestions"]
    yield "Cloud AI 100, fp16", f"{verdict(result)}; try {result['suggestions']}", result["fit"] != "fits" and suggested
    result = estimate(*amber, dtype="mx6", prefill_chunk=256)
    yield "Cloud AI 100, mx6", verdict(result), result["fit"] == "fits"

    knobs = {"dtype": "fp16", "tp_degree": 8, "batch_size": 4, "block_seq_stride": 48, "prefill_logits": "all"}
    result = estimate(cases, "llama-3.1-8b", "mi300x", (11478, 64), "iree", **knobs)
    what, size = result["largest_allocation"], result["largest_allocation_bytes"]
    yield "MI300X, logits", f"largest allocation: {what}, {size:,} bytes", "logits" in what and size == 11_820_072_960

    for device, refused in (("gaudi2d", True), ("gaudi2", False)):
        reasons = estimate(cases, "codegen-6b-multi", device, (128, 64), "gaudi", dtype="bf16")["unsupported"]
        yield f"CodeGen on {device}", "; ".join(reasons) or "supported", bool(reasons) == refused


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    cases, wrong = parser.parse_args().cases.absolute(), 0
    for group in (parameter_counts, shapes, reports, incidents):
        print(f"\n{group.__name__.replace('_', ' ')}")
        for what, figures, right in group(cases):
            print(f"  {'ok' if right else 'WRONG':5}  {what:30}  {figures}", flush=True)
            wrong += not right
    print(f"\n{wrong} wrong")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
