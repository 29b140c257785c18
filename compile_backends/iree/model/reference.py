"""The unquantized model in numpy, a layer at a time. It shares no code with the module that it judges."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from compile_backends.iree.model.architecture import Architecture
from compile_backends.iree.runtime.likelihood import perplexity, surprisal
from compile_backends.iree.weights.checkpoint import Checkpoint

Floats = NDArray[np.float32]
_HEAD_ROWS = 8192  # rows of the output head that are converted to fp32 at a time


def reference_perplexity(checkpoint: Checkpoint, model: Architecture, windows: Sequence[Sequence[int]]) -> float:
    inputs = [window[:-1] for window in windows]
    ends = np.cumsum([len(tokens) for tokens in inputs])[:-1]
    x = checkpoint.read("embedding")[np.concatenate(inputs)].astype(np.float32)
    for layer in range(model.layers):
        x = ReferenceLayer(checkpoint, model, layer)(x, ends)
    x = _norm(x, checkpoint.read("final_norm").astype(np.float32), model.norm_epsilon)
    head, surprisals = checkpoint.read("head"), []
    for hidden, window in zip(np.split(x, ends), windows, strict=True):
        slabs = (head[row : row + _HEAD_ROWS].astype(np.float32) for row in range(0, len(head), _HEAD_ROWS))
        surprisals.append(surprisal(np.hstack([hidden @ slab.T for slab in slabs]), window[1:]))
    return perplexity(np.concatenate(surprisals))


def _norm(x: Floats, weight: Floats, epsilon: float) -> Floats:
    normed: Floats = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + np.float32(epsilon)) * weight
    return normed


class ReferenceLayer:
    def __init__(self, checkpoint: Checkpoint, model: Architecture, number: int) -> None:
        self.checkpoint, self.model, self.number = checkpoint, model, number

    def __call__(self, x: Floats, ends: NDArray[np.int_]) -> Floats:
        """Runs one decoder layer. `x` holds the tokens of all the windows, end to end."""
        normed = self._norm(x, "attention_norm")
        q, k, v = (np.split(self._project(normed, name), ends) for name in "qkv")
        x = x + self._project(np.concatenate(list(map(self._attend, q, k, v))), "o")
        normed = self._norm(x, "mlp_norm")
        gate = self._project(normed, "gate")
        return x + self._project(gate * (1 + np.tanh(gate / 2)) / 2 * self._project(normed, "up"), "down")

    def _read(self, name: str, kind: str = "weight") -> Floats:
        return self.checkpoint.read(name, self.number, kind).astype(np.float32)

    def _norm(self, x: Floats, name: str) -> Floats:
        return _norm(x, self._read(name), self.model.norm_epsilon)

    def _project(self, x: Floats, name: str) -> Floats:
        y = x @ self._read(name).T
        return y + self._read(name, "bias") if name in self.model.biased else y

    def _attend(self, q: Floats, k: Floats, v: Floats) -> Floats:
        model, length = self.model, len(q)
        q, k, v = (x.reshape(length, model.kv_heads, -1, model.head_size).transpose(1, 2, 0, 3) for x in (q, k, v))
        if model.normalizes_heads:
            q, k = self._norm(q, "q_norm"), self._norm(k, "k_norm")
        scores = self._rotate(q) @ self._rotate(k).swapaxes(-1, -2) * np.float32(model.head_size**-0.5)
        distance = np.arange(length)[:, None] - np.arange(length)
        scores = np.where((distance >= 0) & (distance < (model.windows[self.number] or length)), scores, -np.inf)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        attended: Floats = weights @ v / weights.sum(axis=-1, keepdims=True)
        return attended.transpose(2, 0, 1, 3).reshape(length, -1)

    def _rotate(self, x: Floats) -> Floats:
        angles = np.outer(np.arange(x.shape[-2]), self.model.rope_frequencies)
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        first, second = np.split(x, 2, axis=-1)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
