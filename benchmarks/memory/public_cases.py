"""Compares `tuner estimate` with public reports, and exits with 1 if it gets one wrong.

    python benchmarks/memory/public_cases.py CASES

CASES holds `models/NAME/config.json`, `models/parameters.json` (published counts, by name) and two JSONL files.
A line of `shapes.jsonl` has `model`, `parameters` and `kv_bytes_per_token`. A line of `fit.jsonl` has `id`, `model`,
`device`, `input_tokens`, `output_tokens`, `knobs`, `ran`, `measured` and perhaps `backend`.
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
