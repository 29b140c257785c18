"""Checkpoints with random weights, so that the benchmark needs no network."""

import json
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from search_spaces.machine import usable_cores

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
