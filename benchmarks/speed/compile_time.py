"""The CPU time of one compile: `python -m benchmarks.speed.compile_time`.

Results, each from one compile on Zen 5 with other work beside it. They include writing the MLIR, except for panels.

    Model         Config                          CPU seconds
    SmolLM2-135M  The baseline                    12
                  fp16, panels                    4.4
                  mx6, int8 activations           6.8
                  `mi300x`                        14
    Llama-3.1-8B  `mi300x`, tp 8                  49
                  `h100`                          15
                  `mi300x`, tp 8, with tiles set  59
                  `h100`, with tiles set          28
"""

import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.direct import Direct
from storage.artifact_cache import ArtifactCache

_SMALL = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}
_LARGE = {"model": str(Path(__file__).parents[2] / "examples" / "llama-3.1-8b.json")}
_CASES: list[tuple[dict[str, Any], dict[str, Any]]] = [
    (_SMALL, {}),
    (_SMALL, {"weight_layout": "panels"}),
    (_SMALL, {"dtype": "mx6"}),
    (_SMALL, {"dtype": "mx6", "activations": "int16", "panel_width": 32, "tile_rows": 12}),
    (_SMALL | {"device": "mi300x"}, {}),
    (_LARGE | {"device": {"name": "mi300x", "count": 8}}, {"tp_degree": 8, "block_seq_stride": 48, "batch_size": 4}),
    (_LARGE | {"device": "h100"}, {"batch_size": 4}),
]


def _cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    for study, knobs in _CASES:
        direct = Direct.of(knobs, compile_only=True, backend="iree", **study)
        with tempfile.TemporaryDirectory() as empty:
            before = _cpu_seconds()
            built = replace(direct, tasks=replace(direct.tasks, cache=ArtifactCache(Path(empty)))).build()
        print(f"{_cpu_seconds() - before:.1f} CPU s, {built.seconds:.1f} s: {direct.problem.record.name} {knobs}")


if __name__ == "__main__":
    main()
