"""What guesses tokens ahead has weights and a KV cache of its own, beside the model's."""

from dataclasses import dataclass

from compile_backends.plugin import Config, ModelSource
from compile_backends.vllm.target import Target, speculation_of
from search_spaces.arithmetic import ceil_div
from search_spaces.memory.layout import VOCABULARY_TABLES, Layout
from search_spaces.shapes.fields import language_model
from search_spaces.shapes.shape import KVCache, ModelShape, Role

_EAGLE_INPUTS = 3  # an EAGLE-3 head reads the hidden states of this many of the model's layers


@dataclass(frozen=True)
class Drafter:
    """On one device. N-grams need nothing."""

    weight_bytes: int = 0
    caches: tuple[KVCache, ...] = ()  # one for each of its layers


def drafter_of(target: Target, layout: Layout, config: Config) -> Drafter:
    """`layout` is the model's. Raises InputError if the draft model cannot be found or sized."""
    method = speculation_of(config)
    if method == "mtp" and target.mtp_layers:
        return _mtp_head(target, layout)
    if method in ("draft", "eagle3") and config.get("draft_model"):
        model = target.subject.model_named(str(config["draft_model"]))
        return _eagle_head(model, layout) if method == "eagle3" else _small_model(draft_shape(target, config), config)
    return Drafter()


def draft_shape(target: Target, config: Config) -> ModelShape:
    return target.loading({"checkpoint": config["draft_model"]}).shape


def _small_model(shape: ModelShape, config: Config) -> Drafter:
    """It is split as the model is, and not quantized with it."""
    dtype = "fp32" if config["dtype"] == "fp32" else "fp16"
    return Drafter(
        Layout.usual(shape, {"dtype": dtype, "tp_degree": config["tp_degree"]}).weight_bytes, shape.kv_caches
    )


def _mtp_head(target: Target, layout: Layout) -> Drafter:
    """Each layer is like the model's last, behind a projection. The vocabulary tables are the model's."""
    shape = target.shape
    sizes = {tensor: layout.tensor_bytes(tensor) * tensor.copies for tensor in shape.distinct_tensors}
    experts = sum(size for tensor, size in sizes.items() if tensor.role == Role.EXPERT)
    others = sum(size for tensor, size in sizes.items() if tensor.role not in (Role.EXPERT, *VOCABULARY_TABLES))
    with_experts = max(1, shape.layers - target.fields.size("first_k_dense_replace", 0))
    layer = experts // with_experts + others // shape.layers + 2 * shape.hidden**2 * layout.float_bytes
    last = next(cache for cache in reversed(shape.kv_caches) if not cache.is_index)
    indexes = [cache for cache, _ in shape.distinct_caches if cache.is_index][:1]
    return Drafter(target.mtp_layers * layer, (last, *indexes) * target.mtp_layers)


def _eagle_head(head: ModelSource, layout: Layout) -> Drafter:
    """Llama's layers, of which the first takes an input twice as wide. The embedding is the model's."""
    fields, shape = language_model(head.config), layout.shape
    hidden, layers = fields.size("hidden_size", shape.hidden), fields.size("num_hidden_layers", 1)
    heads = fields.size("num_attention_heads", shape.heads)
    kv_heads, size = fields.size("num_key_value_heads", heads), fields.size("head_dim", hidden // heads)
    projections = hidden * (heads + 2 * kv_heads) * size
    layer = projections + hidden * heads * size + 3 * hidden * fields.size("intermediate_size", 4 * hidden)
    split = layers * layer + projections + hidden * fields.size("draft_vocab_size", shape.vocabulary)
    numbers = ceil_div(split, layout.devices) + _EAGLE_INPUTS * shape.hidden * hidden
    return Drafter(numbers * layout.float_bytes, (KVCache(kv_heads, size, size),) * layers)
