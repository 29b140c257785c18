"""Finds how large each input of each projection tends to be, by running the unquantized model.

The large inputs are the same few whatever the text. So the tokens are random, which favours no language and cannot
overlap the text that judges quality. On SmolLM2-1.7B, English prose did no better.
"""

from collections.abc import Iterator

import numpy as np

from compile_backends.iree.model.architecture import Architecture
from compile_backends.iree.model.reference import Floats, ReferenceLayer
from compile_backends.iree.weights.checkpoint import Checkpoint

_SEQUENCES, _LENGTH = 2, 128


def input_sizes(checkpoint: Checkpoint, model: Architecture) -> Iterator[dict[str, Floats]]:
    """Yields those of each layer, under the projections' names."""
    tokens = np.random.default_rng(0).integers(model.vocabulary, size=_SEQUENCES * _LENGTH)
    x = checkpoint.read("embedding")[tokens].astype(np.float32)
    for number in range(model.layers):
        layer = _WatchedLayer(checkpoint, model, number)
        x = layer(x, np.arange(_LENGTH, len(tokens), _LENGTH))
        yield layer.sizes


class _WatchedLayer(ReferenceLayer):
    def __init__(self, checkpoint: Checkpoint, model: Architecture, number: int) -> None:
        super().__init__(checkpoint, model, number)
        self.sizes: dict[str, Floats] = {}

    def _project(self, x: Floats, name: str) -> Floats:
        squares = np.square(x)
        # All tokens count alike, although a sequence's first can be a thousand times as large as the others.
        self.sizes[name] = np.sqrt((squares / (squares.mean(axis=1, keepdims=True) + 1e-30)).mean(axis=0))
        return super()._project(x, name)
