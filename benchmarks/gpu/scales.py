"""What the benchmark runs: the full set for a GPU, and a tiny one that tests its logic on any device."""

import json
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from search_spaces.machine import usable_cores
from search_spaces.units import GIB, MIB


def _llama(layers: int, hidden: int, feed_forward: int, heads: int, kv_heads: int, **more: Any) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "vocab_size": 128256,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": feed_forward,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "tie_word_embeddings": False,
    } | more


@dataclass(frozen=True)
class Scale:
    models: dict[str, dict[str, Any]]  # their configs; the number formats are checked on the first
    request: tuple[int, int]  # tokens in and out, for decode and throughput
    long_prompt: int  # tokens, for prefill
    batch_sizes: tuple[int, ...]  # for throughput
    copied_bytes: int  # for the bandwidth; far more than the device's caches hold
    matrix_size: int  # of the square product that gives the matrix rate


SCALES = {
    "full": Scale(
        {"1B": _llama(16, 2048, 8192, 32, 8, tie_word_embeddings=True), "8B": _llama(32, 4096, 14336, 32, 8)},
        request=(128, 64),
        long_prompt=2048,
        batch_sizes=(32, 128),
        copied_bytes=2 * GIB,
        matrix_size=8192,
    ),
    "tiny": Scale(
        {"tiny": _llama(2, 128, 256, 2, 1, vocab_size=256)},
        request=(16, 4),
        long_prompt=64,
        batch_sizes=(2,),
        copied_bytes=8 * MIB,
        matrix_size=128,
    ),
}


# Checkpoints with random weights, so that the benchmark needs no network.

_MOST_THREADS = 8  # each holds one layer in memory


def write_checkpoint(folder: Path, config: Mapping[str, Any], *, ternary: bool = False) -> Path:
    """Writes one file for each layer, unless the folder already has this checkpoint.

    A ternary weight is 0, or plus or minus its row's power of two. Every number format stores that exactly, so
    a quantized model must give the unquantized one's logits.
    """
    config_file, text = folder / "config.json", json.dumps(config)
    if config_file.exists() and config_file.read_text() == text:
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    shards = {f"model-{number:05}.safetensors": shapes for number, shapes in enumerate(_shapes(config))}

    def write(seed: int, file: str) -> None:
        generator = np.random.default_rng(seed)
        tensors = {name: _random(generator, shape, ternary).astype(np.float16) for name, shape in shards[file].items()}
        save_file(tensors, folder / file, metadata={"format": "pt"})

    with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool:
        list(pool.map(write, range(len(shards)), shards))
    index = {"metadata": {}, "weight_map": {name: file for file, shapes in shards.items() for name in shapes}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    config_file.write_text(text)  # last, so that an interrupted checkpoint is written again
    return folder


def _random(generator: np.random.Generator, shape: tuple[int, ...], ternary: bool) -> NDArray[np.floating[Any]]:
    """A projection keeps its input's size, so attention is far from uniform and a misplaced key shows."""
    if len(shape) == 1:
        return 1 + generator.standard_normal(shape, np.float32) / 8
    if not ternary:
        return generator.standard_normal(shape, np.float32) / np.float32(math.sqrt(shape[1]))
    exponents = generator.integers(-1, 1, (shape[0], 1), np.int32) - round(math.log2(shape[1]) / 2)
    return np.ldexp(generator.integers(-1, 2, shape, np.int8).astype(np.float32), exponents)


def _shapes(config: Mapping[str, Any]) -> list[dict[str, tuple[int, ...]]]:
    hidden, inner, table = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    outer = {"model.embed_tokens.weight": (table, hidden), "model.norm.weight": (hidden,)}
    outer |= {} if config["tie_word_embeddings"] else {"lm_head.weight": (table, hidden)}
    layers = range(config["num_hidden_layers"])
    return [outer, *({f"model.layers.{n}.{name}.weight": shape for name, shape in layer.items()} for n in layers)]
