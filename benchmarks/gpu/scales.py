"""What the benchmark runs: the full set for a GPU, and a tiny one that tests its logic on any device."""

from dataclasses import dataclass
from typing import Any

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
