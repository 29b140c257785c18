"""Holds the predicted KV pool against vLLM's start-up logs, and exits with 1 if it misses the goal.

    python benchmarks/memory/vllm_startups.py CASES

CASES holds `models/NAME/config.json` and `vllm-startups.jsonl`, a line of which has `model`, `knobs`, `started` and
`kv_pool_gib`, as vLLM 0.19.0 logged it on an H100 with a context of 8,192 tokens.

The only measured constants in the pool are additive: what is held outside PyTorch on one device and on several, and
the profiling pass's small buffers. So leaving a model out means fitting those again on the other models: its
prediction is moved by their median error.

The 22 start-ups, of 10 models on one to four H100s, are from `accuracy/` of
https://github.com/llm-d-incubation/llm-d-planner. Five other public start-ups with releases up to 0.32, from an L4 to
eight B200s (two hybrids, Qwen3, Kimi K2 and DeepSeek-V4), are within 4% of the tokens. A sixth, which compiled, had 18%
fewer bytes than predicted. The formulas were written with those logs in view.

Two of the 22 start-ups failed: gpt-oss-20b at a share of 0.95 ran out of memory as it warmed up the sampler, after the
pool was allocated. The logged figures alone do not add up to the failure, so the high end also allows a fifth of the
MXFP4 experts for gaps that repacking them may leave in the allocator. That allowance was chosen with these two cases in
view. Both are `tight`, with 0.9 suggested, and the other 20 are `fits`.
"""

import argparse
import functools
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from search_spaces.model.source import find_model
from search_spaces.study_file.definition import parse_definition
from search_spaces.units import GIB
from tuner.planning.estimation import estimate_config

_GOAL = 0.02
_STUDY = {
    "device": "h100",
    "backend": {"name": "vllm", "version": "0.19.0"},
    "workload": {"input_tokens": 4096, "output_tokens": 4096, "max_context": 8192},
}
_read_model = functools.cache(lambda folder: find_model(str(folder), Path(), config_only=True))


def predicted(cases: Path, case: dict[str, Any]) -> dict[str, Any]:
    definition, model = parse_definition({"model": "any", **_STUDY}), _read_model(cases / "models" / case["model"])
    result = estimate_config(definition, case["knobs"], model=model).as_json()
    error_gib = result["kv_pool_bytes"] / GIB - case["kv_pool_gib"]
    return {**case, "fit": result["fit"], "error_gib": error_gib, "is_split": result["config"]["tp_degree"] > 1}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    cases = parser.parse_args().cases
    rows = [predicted(cases, json.loads(line)) for line in (cases / "vllm-startups.jsonl").read_text().splitlines()]
    errors = []
    for row in rows:
        others = [r["error_gib"] for r in rows if r["model"] != row["model"] and r["is_split"] == row["is_split"]]
        errors.append((row["error_gib"] - statistics.median(others)) / row["kv_pool_gib"])
        happened = "started" if row["started"] else "failed"
        print(f"{errors[-1]:+7.2%}  {happened:8}{row['fit']:8}{row['model']} {json.dumps(row['knobs'])}")
    mean, worst = statistics.mean(map(abs, errors)), max(map(abs, errors))
    shipped = statistics.mean(abs(row["error_gib"]) / row["kv_pool_gib"] for row in rows)
    wrong = sum(row["fit"] == ("too_big" if row["started"] else "fits") for row in rows)
    print(f"Each model left out in turn: mean {mean:.2%}, worst {worst:.2%}. As shipped: mean {shipped:.2%}.")
    print(f"Wrong verdicts: {wrong} of {len(rows)}.")
    return int(mean > _GOAL or wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
