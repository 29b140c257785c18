"""The memory that `llama-server` takes: the whole process on a CPU, and otherwise what it puts on one card."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from compile_backends.llama_cpp.formats import CACHE_BITS, head_of, tensor_bytes
from compile_backends.llama_cpp.options import given_options
from compile_backends.plugin import Allocation, Config, Gguf, MemoryProfile, ModelShape, Span, Subject

MIB = 1 << 20
_FLOAT = 4  # the bytes of an activation, a logit or a recurrent state
_PADDING = 256  # the cache has a multiple of this many tokens
_CHECKPOINTS = 32  # the copies of a sliding window's cache or a recurrent state that a slot may keep on the host
# Checked on a CPU, with benchmarks/memory/llama_cpp.py.
_PROCESS = Span(20 * MIB, 45 * MIB, 120 * MIB)
_BYTES_FOR_A_WORD = 300  # of the vocabulary
_SAMPLER_BYTES_FOR_A_WORD = 12  # in each slot
_GPU_CONTEXT = Span(150 * MIB, 450 * MIB, 900 * MIB)  # assumed, not measured
_MOVE_MEMORY = {"override-tensor", "tensor-split", "split-mode", "no-kv-offload", "swa-full", "mmproj", "lora", "mmap"}


@dataclass(frozen=True)
class _Weights:
    total: int
    head: int
    layers: int  # all but the experts
    experts: int
    largest: int


class SizedModel:
    """A model or a draft model. A search sizes thousands of configs, so each type is summed once."""

    def __init__(self, file: Gguf, shape: ModelShape) -> None:
        self.file = file
        self.shape = shape
        self._weights: dict[str, _Weights] = {}

    def weights(self, dtype: str) -> _Weights:
        if dtype not in self._weights:
            sizes = {tensor: tensor_bytes(self.file, tensor, dtype) for tensor in self.file.tensors}
            tables = sum(size for each, size in sizes.items() if each.name == "output" or "token_embd" in each.name)
            experts = sum(size for each, size in sizes.items() if each.name.endswith("_exps"))
            total = sum(sizes.values())
            largest = max(size // each.layers for each, size in sizes.items())
            self._weights[dtype] = _Weights(
                total, sizes[head_of(self.file)], total - tables - experts, experts, largest
            )
        return self._weights[dtype]

    def cache_bytes_per_token(self, config: Config) -> Iterator[tuple[float, int | None]]:
        """For each kind of layer, with its window."""
        for cache, layers in self.shape.distinct_caches:
            keys = cache.key_size * CACHE_BITS[config["kv_dtype"]]
            values = 0 if cache.latent_size else cache.value_size * CACHE_BITS[config["cache_type_v"]]
            yield layers * cache.heads * (keys + values) / 8, cache.window

    def cache_bytes(self, config: Config, context: int) -> float:
        """`context` is that of all slots together."""
        slots = config["batch_size"]
        streams = 1 if config["kv_unified"] else slots
        total: float = slots * self._state_bytes
        for size, window in self.cache_bytes_per_token(config):
            in_window = _padded(window * slots // streams + config["ubatch_size"]) * streams if window else context
            total += size * min(context, in_window)
        return total

    def checkpoint_bytes(self, config: Config) -> int:
        windows = sum(size * window for size, window in self.cache_bytes_per_token(config) if window)
        return int(_CHECKPOINTS * config["batch_size"] * (windows + self._state_bytes))

    @property
    def _state_bytes(self) -> int:
        return _FLOAT * sum(state.recurrent + state.convolution for state in self.shape.states)


def total_context(subject: Subject, config: Config) -> int:
    """`--ctx-size`. A shared cache that fills up ends requests in an error, so it holds the workload in every slot."""
    needed = subject.workload.context + _tokens_in_a_step(config)  # a slot that is exactly full stops a token early
    if config["kv_unified"]:
        return _padded(max(config["max_model_len"], config["batch_size"] * needed))
    return int(config["batch_size"] * _padded(max(config["max_model_len"], needed)))


def slot_context(subject: Subject, config: Config) -> int:
    """The tokens that one request may take."""
    return total_context(subject, config) // int(1 if config["kv_unified"] else config["batch_size"])


def _tokens_in_a_step(config: Config) -> int:
    """Of one sequence, as it is decoded."""
    return 1 if config["speculation"] == "none" else int(1 + config["num_speculative_tokens"])


def memory_profile(subject: Subject, model: SizedModel, draft: SizedModel | None, config: Config) -> MemoryProfile:
    context, weights = total_context(subject, config), model.weights(config["dtype"])
    on_cpu = subject.device.is_cpu
    held, cache_share = (weights.total, 1.0) if on_cpu else _on_cards(model, config)
    offloaded = 0 if on_cpu else weights.head + weights.layers + weights.experts - held
    cache = cache_share * model.cache_bytes(config, context)
    activations = _activation_bytes(subject, model.shape, config)
    if draft:
        held += draft.weights(draft.file.dtype).total
        cache += draft.cache_bytes({**config, "kv_dtype": "fp16", "cache_type_v": "fp16"}, context)
        activations += _activation_bytes(subject, draft.shape, config)
    # Layers are not split, so one card may have a layer and the head more than its share.
    cards = config.get("tp_degree", 1)
    uneven = weights.head + weights.total // model.shape.layers if cards > 1 else 0
    sized = Span.around(held / cards, 0.97, 1.03) + Span(0, 0, uneven)
    moved = sorted(_MOVE_MEMORY & given_options(config).keys())
    return MemoryProfile(
        weights=sized.widened(0.1, 2) if moved else sized,
        kv_cache=Span.around(cache / cards, *((0, 2) if moved else (1, 1))),
        activations=Span.around(activations, 0.5, 2),
        runtime=host_runtime(model, draft, config) if on_cpu else _GPU_CONTEXT,
        kv_bytes_per_token=round(sum(size for size, _ in model.cache_bytes_per_token(config))),
        largest_allocation=Allocation("a weight matrix", weights.largest),
        notes=tuple(_notes(subject, config, offloaded, moved)),
        offloaded_bytes=offloaded,
    )


def host_runtime(model: SizedModel, draft: SizedModel | None, config: Config) -> Span:
    """The prompt cache counts whole. A trial is too short to fill it, but a deployment is not."""
    for_a_word = _BYTES_FOR_A_WORD + config["batch_size"] * _SAMPLER_BYTES_FOR_A_WORD
    words = Span.around(model.shape.vocabulary * for_a_word * (2 if draft else 1), 0.5, 2)
    return _PROCESS + words + Span.exactly(config["cache_ram"] * MIB) + Span(0, 0, model.checkpoint_bytes(config))


def _on_cards(model: SizedModel, config: Config) -> tuple[int, float]:
    """The bytes of the weights, and the share of the layers. The head goes first, and then the last layers."""
    if not config["n_gpu_layers"]:
        return 0, 0
    weights, all_layers = model.weights(config["dtype"]), model.shape.layers
    layers = min(config["n_gpu_layers"] - 1, all_layers)
    with_experts = min(layers, max(0, all_layers - config.get("n_cpu_moe", 0)))
    return weights.head + (weights.layers * layers + weights.experts * with_experts) // all_layers, layers / all_layers


def _activation_bytes(subject: Subject, shape: ModelShape, config: Config) -> float:
    """The buffers are reserved for the worst step. A card holds all of it, and a host only the pages in use."""
    slots, workload = config["batch_size"], subject.workload
    tokens = min(config["ubatch_size"], config["max_num_batched_tokens"])
    attended = slot_context(subject, config)
    with_logits = tokens
    if subject.device.is_cpu:
        tokens = min(tokens, slots * workload.hardest.input_tokens)
        attended = min(attended, _padded(workload.context * (slots if config["kv_unified"] else 1)))
        with_logits = slots * _tokens_in_a_step(config)
    scores = shape.heads * attended if config["flash_attn"] is False else 0
    layer = tokens * (4 * shape.hidden + 3 * shape.feed_forward + attended + scores)
    logits = with_logits * shape.vocabulary
    return float(_FLOAT * (layer + 2 * logits if subject.device.is_cpu else max(layer, logits + tokens * attended)))


def _padded(tokens: int) -> int:
    return math.ceil(tokens / _PADDING) * _PADDING


def _notes(subject: Subject, config: Config, offloaded: int, moved: list[str]) -> Iterator[str]:
    if subject.device.is_cpu and config["cache_ram"]:
        yield f"The runtime includes the prompt cache, which grows to {config['cache_ram']:,} MiB (cache_ram)."
    if offloaded:
        yield f"{offloaded / MIB:,.0f} MiB of the weights stay in the host's memory, and are much slower there."
    if moved:
        yield f"The effect of --{moved[0]} is not predicted, so the range is wider."
