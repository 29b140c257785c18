"""Reads a Hugging Face checkpoint, whole or sharded, one tensor at a time."""

from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (importing it registers bfloat16 with numpy)
from numpy.typing import NDArray
from safetensors import safe_open

from compile_backends.iree.model.architecture import Architecture
from search_spaces.model.files import weight_files

_OUTER = {"embedding": "model.embed_tokens", "head": "lm_head", "final_norm": "model.norm"}
_IN_LAYER = {
    **{name: f"self_attn.{name}_proj" for name in ("q", "k", "v", "o")},
    **{name: f"mlp.{name}_proj" for name in ("gate", "up", "down")},
    **{name: f"self_attn.{name}" for name in ("q_norm", "k_norm")},
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
}


class Checkpoint:
    def __init__(self, folder: Path, model: Architecture) -> None:
        self._model = model
        self._files: dict[str, Path] = {}
        for path in weight_files(folder):
            with safe_open(path, framework="numpy") as file:
                self._files |= dict.fromkeys(file.keys(), path)

    def read(self, name: str, layer: int | None = None, kind: str = "weight") -> NDArray[Any]:
        key = self._key(name, layer, kind)
        # The file is opened for each tensor, so that pages already read leave our resident memory.
        with safe_open(self._files[key], framework="numpy") as file:
            tensor: NDArray[Any] = file.get_tensor(key)
        return tensor

    def mismatch(self) -> str | None:
        """Describes the first tensor that is missing or differs from the config, if there is one."""
        for key, expected in self._expected_shapes().items():
            if key not in self._files:
                return f"it has no tensor {key}"
            with safe_open(self._files[key], framework="numpy") as file:
                tensor = file.get_slice(key)
                shape, dtype = tuple(tensor.get_shape()), tensor.get_dtype()
            if shape != expected:
                return f"{key} has shape {shape}, where the config implies {expected}"
            if dtype not in ("F64", "F32", "F16", "BF16"):
                return f"{key} is {dtype}; give the unquantized model"
        return None

    def _expected_shapes(self) -> dict[str, tuple[int, ...]]:
        model = self._model
        hidden, queries, keys = model.hidden, model.heads * model.head_size, model.kv_heads * model.head_size
        outer = {"embedding": (model.vocabulary, hidden), "head": (model.vocabulary, hidden), "final_norm": (hidden,)}
        inner: dict[str, tuple[int, ...]] = {
            "q": (queries, hidden),
            "k": (keys, hidden),
            "v": (keys, hidden),
            "o": (hidden, queries),
            **dict.fromkeys(("gate", "up"), (model.feed_forward, hidden)),
            "down": (hidden, model.feed_forward),
            **dict.fromkeys(("attention_norm", "mlp_norm"), (hidden,)),
            **dict.fromkeys(("q_norm", "k_norm") if model.normalizes_heads else (), (model.head_size,)),
        }
        shapes: dict[str, tuple[int, ...]] = {self._key(name, None, "weight"): shape for name, shape in outer.items()}
        for layer in range(model.layers):
            shapes |= {self._key(name, layer, "weight"): shape for name, shape in inner.items()}
            shapes |= {self._key(name, layer, "bias"): inner[name][:1] for name in model.biased}
        return shapes

    def _key(self, name: str, layer: int | None, kind: str) -> str:
        if layer is not None:
            return f"model.layers.{layer}.{_IN_LAYER[name]}.{kind}"
        if self._model.tied_embedding and name != "final_norm":
            # A checkpoint with tied weights may store either the embedding or the output head.
            name = "embedding" if f"{_OUTER['embedding']}.{kind}" in self._files else "head"
        return f"{_OUTER[name]}.{kind}"
