"""Tiny random GGUF files, written by llama.cpp's own Python package, and the real programs that run them."""

import os
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest

HIDDEN = 64
WORDS = [*map(chr, range(33, 127)), "Ġ", "Ċ", "th", "<|end|>"]  # ASCII: the server fails a reply that is not UTF-8


def programs():
    """The folder of llama.cpp's programs, which .ci/run installs."""
    if not (server := shutil.which("llama-server")):
        assert not os.environ.get("CI"), "llama-server is not on the PATH"
        pytest.skip("llama.cpp is not installed")
    return Path(server).parent


def write_gguf(path, *, seed=0, hidden=HIDDEN, layers=2, experts=0, architecture="llama", fields=None, parts=1):
    """A model with two heads, a tied embedding and a word for each letter. Returns its first file."""
    shapes = {"token_embd": (len(WORDS), hidden), "output_norm": (hidden,)}
    stacked, suffix = ((experts,), "_exps") if experts else ((), "")
    layer = {
        **dict.fromkeys(["attn_norm", "ffn_norm"], (hidden,)),
        **dict.fromkeys(["attn_q", "attn_output"], (hidden, hidden)),
        **dict.fromkeys(["attn_k", "attn_v"], (hidden // 2, hidden)),
        **dict.fromkeys([f"ffn_gate{suffix}", f"ffn_up{suffix}"], (*stacked, 2 * hidden, hidden)),
        f"ffn_down{suffix}": (*stacked, hidden, 2 * hidden),
        **({"ffn_gate_inp": (experts, hidden)} if experts else {}),
    }
    shapes |= {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    numbers = {
        "block_count": layers,
        "context_length": 512,
        "embedding_length": hidden,
        "feed_forward_length": 2 * hidden,
        "attention.head_count": 2,
        "attention.head_count_kv": 1,
        **({"expert_count": experts, "expert_used_count": 2} if experts else {}),
        **(fields or {}),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=-(-len(shapes) // parts) if parts > 1 else 0)
    for name, value in numbers.items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{name}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(WORDS)
    writer.add_token_types([gguf.TokenType.NORMAL] * (len(WORDS) - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["t h"])
    writer.add_chat_template("{% for message in messages %}{{ message.content + eos_token }}{% endfor %}")
    writer.add_bos_token_id(len(WORDS) - 1)
    writer.add_eos_token_id(len(WORDS) - 1)
    generator = np.random.default_rng(seed)
    for name, shape in shapes.items():
        values = generator.standard_normal(shape, np.float32) * np.float32(1.5 / shape[-1] ** 0.5)
        is_small = len(shape) == 1 or name.endswith("_inp")
        writer.add_tensor(f"{name}.weight", 1 + values if is_small else values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return min(path.parent.glob(f"{path.stem}-00001-of-*.gguf")) if parts > 1 else path
