"""The IREE backend's predicted GPU buffers against the allocations of the compiled programs. It needs no GPU.

    python -m benchmarks.memory.gpu [--configs N] [--seed S]

Each config of a seeded draw is compiled, with three layers, as far as the phase that plans allocations.

With `--seed 7`, for 24 configs of five models:

    Buffers of  Error at the median  At worst
    Prefill     0.3%                 40% too high, with plain attention under tp; otherwise 10%
    The logits  0%                   0%
    Decode      3.7%                 32% too high
"""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.memory.stream_ir import peak_bytes, stream_ir
from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.memory.buffers import GpuBuffers, Step
from compile_backends.iree.model.plan import QUERY_TILE
from search_spaces.arithmetic import ceil_div, round_up
from search_spaces.model.source import find_model
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_config, parse_space
from tuner.study.problem import make_planner

_KEYS = (
    "model_type",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
)
_MODELS = {
    "Llama-3.1-8B": ("llama", 4096, 14336, 32, 8, 128, 128256),
    "Llama-3.2-1B": ("llama", 2048, 8192, 32, 8, 64, 128256),
    "Qwen2.5-7B": ("qwen2", 3584, 18944, 28, 4, 128, 152064),
    "Qwen3-4B": ("qwen3", 2560, 9728, 32, 8, 128, 151936),
    "SmolLM2-135M": ("llama", 576, 1536, 9, 3, 64, 49152),
}
_KNOBS: dict[str, list[Any]] = {
    "dtype": ["fp16", "bf16", "fp8", "int8", "mx6", "nf4"],
    "kv_dtype": ["fp16", "fp8", "int8"],
    "batch_size": [1, 4, 24, 128],
    "block_seq_stride": [16, 24, 32, 64],
    "attention": ["fused", "fused", "fused", "plain"],
    "projections": ["separate", "fused"],
    "layers": ["unrolled", "shared"],
    "tp_degree": [1, 1, 1, 2, 4],
}


def errors(buffers: GpuBuffers, ir: str, sequences: int, prompt: int) -> dict[str, float]:
    """The relative error of the prediction for each kind of call."""
    plan, buckets = buffers.plan, ceil_div(prompt, 256)
    pages = ceil_div(prompt, plan.page_size)
    step = Step(sequences, round_up(prompt, plan.prompt_multiple), pages * plan.page_size)
    pairs: dict[str, tuple[int, list[Any]]] = {
        "prefill": (buffers.prefill(step), [(step.tokens // QUERY_TILE, 2 + QUERY_TILE + pages)]),
        "logits": (buffers.logits(sequences), [(sequences, plan.weights.model.hidden)]),
        "decode": (buffers.decode(sequences, step.context, buckets), [(sequences, 3 + pages), buckets]),
    }
    return {name: predicted / peak_bytes(ir, name, *given) - 1 for name, (predicted, given) in pairs.items()}


def _judge(chance: random.Random, file: Path) -> dict[str, float]:
    name, device = chance.choice(list(_MODELS)), chance.choice(["mi300x", "h100"])
    knobs, prompt = {knob: chance.choice(values) for knob, values in _KNOBS.items()}, chance.randint(100, 4000)
    file.write_text(json.dumps(dict(zip(_KEYS, _MODELS[name], strict=True)) | {"num_hidden_layers": 3}))
    definition = parse_definition({"model": str(file), "backend": "iree", "device": device})
    backend = make_planner(definition, Path(), find_model(str(file), Path()))
    assert isinstance(backend, IreeBackend)
    config = parse_config(parse_space(backend.knobs(), {}), knobs, "baseline")
    found = errors(GpuBuffers(backend.plan(config)), stream_ir(backend, config), knobs["batch_size"], prompt)
    print(name, device, *knobs.values(), prompt, *(f"{call} {error:+.1%}" for call, error in found.items()), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", type=int, default=24)
    parser.add_argument("--seed", type=int, default=2026)
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        results = [_judge(chance, Path(folder, "config.json")) for _ in range(arguments.configs)]
    for call in results[0]:
        sizes = [abs(result[call]) for result in results]
        print(f"{call}: {statistics.median(sizes):.1%} at the median, {max(sizes):.1%} at worst")


if __name__ == "__main__":
    main()
