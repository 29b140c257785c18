"""What the benchmark asks of the IREE backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.direct import Direct
from benchmarks.gpu.isolation import in_own_process
from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.runtime.engine import Generation, PagedGenerator
from compile_backends.iree.runtime.settings import MODULE_FILE, WEIGHTS_FILE, IreeSettings
from compile_backends.iree.tuning.analysis import products


@dataclass(frozen=True)
class Reading:
    """One timed run."""

    throughput: float
    decode_bytes_per_second: float
    prefill_flops_per_second: float
    peak_bytes: int | None
    predicted_bytes: int


def measure(direct: Direct) -> Reading:
    """The rates count only the bytes and the arithmetic that the model needs, whatever the module does besides."""
    backend, config, report = _backend(direct), direct.config, direct.measure()
    profile, layout = backend.memory_profile(config), backend.plan(config).weights
    (request,), batch = backend.subject.workload.requests, config["batch_size"]
    # A step reads one row of the embedding, unless the head is the same matrix.
    unread = 0 if layout.model.tied_embedding else sum(array.size_bytes for array in layout.embedding.arrays.values())
    cached = batch * profile.kv_bytes_per_token * (request.input_tokens + request.output_tokens / 2)
    flops = batch * sum(product.flops for product in products(layout, [request]) if product.phase == "prefill")
    assert report.throughput and report.time_per_output_token and report.time_to_first_token  # noqa: PT018
    return Reading(
        report.throughput,
        (layout.size_bytes(0) - unread + cached) / report.time_per_output_token,
        flops / report.time_to_first_token,
        report.peak_bytes,
        profile.total.likely,
    )


def logits(direct: Direct, sequences: Sequence[Sequence[int]], count: int) -> NDArray[np.float32]:
    """The logits after each of the last `count` tokens of each sequence: the first from prefill, the rest decoded."""
    folders, settings = direct.build().folders, _backend(direct).settings(direct.config)
    files = folders["module"] / MODULE_FILE, folders["weights"] / WEIGHTS_FILE
    return in_own_process(_logits, *files, settings, sequences, count)


def _logits(
    module: Path, weights: Path, settings: IreeSettings, sequences: Sequence[Sequence[int]], count: int
) -> NDArray[np.float32]:
    engine = PagedGenerator(module, weights, settings)
    batch = [Generation(list(tokens[: len(tokens) - count + 1])) for tokens in sequences]
    found = np.zeros((len(batch), count, settings.vocabulary), np.float32)
    for ready, on_device in engine.prefill(batch):
        found[[batch.index(generation) for generation in ready], 0] = engine.model.to_host(on_device, len(ready))
        del on_device  # IREE crashes if a buffer outlives its device
    for step in range(1, count):
        for generation, tokens in zip(batch, sequences, strict=True):
            generation.tokens.append(tokens[len(generation.tokens)])
        found[:, step] = engine.model.to_host(engine.decode(batch), len(batch))
    return found


def _backend(direct: Direct) -> IreeBackend:
    assert isinstance(direct.problem.backend, IreeBackend)
    return direct.problem.backend
