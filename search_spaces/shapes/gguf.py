"""What the header of a GGUF file says of a model, and the shape that follows from it."""

from dataclasses import dataclass
from typing import Any

from search_spaces.errors import InputError
from search_spaces.shapes.shape import KVCache, ModelShape, Quantization, Role, State, WeightTensor

FLOAT_TYPES = ("fp32", "fp16", "bf16")
# llama.cpp knows these by the architecture: in each run of so many layers, all but the last have a sliding window.
_WINDOW_PERIODS = {"gemma2": 2, "gpt-oss": 2, "cohere2": 4, "exaone4": 4, "olmo2": 4, "gemma3n": 5, "gemma3": 6}
_ROLES = {
    "token_embd": Role.EMBEDDING,
    "per_layer_token_embd": Role.EMBEDDING,
    "output": Role.HEAD,
    "attn_q": Role.QUERY,
    "attn_qkv": Role.QUERY,
    "attn_output": Role.QUERY,
    "attn_k": Role.KEY_VALUE,
    "attn_v": Role.KEY_VALUE,
    "ffn_gate_inp": Role.SMALL,
}


@dataclass(frozen=True)
class GgufTensor:
    """Stands for the tensors that differ only in their layer."""

    name: str  # without the layer and ".weight", such as "attn_v"
    type: str  # such as "q4_k" or "f16"
    columns: int
    rows: int
    experts: int  # 1 unless it stacks the matrices of several
    size_bytes: int  # of one layer's
    layers: int = 1

    @property
    def role(self) -> Role:
        if self.rows == 1:
            return Role.SMALL
        return Role.EXPERT if self.name.endswith("_exps") else _ROLES.get(self.name, Role.FEED_FORWARD)


@dataclass(frozen=True)
class Gguf:
    architecture: str
    dtype: str  # the file's type, such as "q4_k_m" or "fp16"
    fields: dict[str, Any]  # the architecture's numbers, without its prefix, such as "attention.head_count"
    tensors: tuple[GgufTensor, ...]

    @property
    def is_quantized(self) -> bool:
        return self.dtype not in FLOAT_TYPES

    def in_layer(self, field: str, layer: int, default: int = 0) -> int:
        """A field has one value for all layers, or a list."""
        value = self.fields.get(field, default)
        return int(value[layer] if isinstance(value, list) else value)


def gguf_shape(file: Gguf) -> ModelShape:
    try:
        return _shape(file)
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        problem = f"its GGUF header is malformed ({error!r})"
        raise InputError(f"cannot tell the shape of this {file.architecture} model: {problem}") from error


def _shape(file: Gguf) -> ModelShape:
    layers = range(file.fields["block_count"] - file.fields.get("nextn_predict_layers", 0))
    attending = [layer for layer in layers if _attends(file, layer)]
    if not attending:
        raise InputError(f"cannot predict the memory of this {file.architecture} model: it has no KV cache")
    with_own_cache = attending[: len(attending) - file.fields.get("attention.shared_kv_layers", 0)]
    caches = tuple(_cache(file, layer) for layer in with_own_cache)
    routed = file.fields.get("expert_used_count", 0)
    widest = max(file.in_layer("feed_forward_length", layer) for layer in layers)
    return ModelShape(
        family=file.architecture,
        vocabulary=file.fields["vocab_size"],
        hidden=file.fields["embedding_length"],
        heads=file.in_layer("attention.head_count", attending[0]),
        kv_heads=caches[0].heads,
        key_size=caches[0].key_size,
        value_size=caches[0].value_size,
        latent_size=caches[0].latent_size,
        windows=tuple(_window(file, layer) for layer in layers),
        feed_forward=max(widest, routed * file.fields.get("expert_feed_forward_length", widest)),
        gated=any(tensor.name.startswith("ffn_gate") for tensor in file.tensors),
        tensors=tuple(_tensor(file, tensor, routed) for tensor in file.tensors),
        max_positions=file.fields.get("context_length"),
        tower_parameters=0,
        is_guess=False,
        caches=caches,
        states=_states(file, len(layers) - len(attending) or len(layers)),
        quantization=Quantization("gguf", file.dtype) if file.is_quantized else None,
        from_headers=True,
    )


def _tensor(file: Gguf, stored: GgufTensor, routed: int) -> WeightTensor:
    return WeightTensor(
        stored.role,
        stored.rows,
        stored.columns,
        copies=stored.experts * stored.layers,
        name=stored.name,
        active_copies=routed * stored.layers if stored.role == Role.EXPERT else None,
        stored_bytes=stored.size_bytes / stored.experts if file.is_quantized else None,
    )


def _kv_heads(file: Gguf, layer: int) -> int:
    return file.in_layer("attention.head_count_kv", layer, file.in_layer("attention.head_count", layer))


def _attends(file: Gguf, layer: int) -> bool:
    return _kv_heads(file, layer) > 0 and (layer + 1) % file.fields.get("full_attention_interval", 1) == 0


def _window(file: Gguf, layer: int) -> int | None:
    """A window whose layers are not known counts as none, which never takes less memory."""
    pattern = file.fields.get("attention.sliding_window_pattern", _WINDOW_PERIODS.get(file.architecture, 1))
    slides = pattern[layer] if isinstance(pattern, list) else not pattern or (layer + 1) % pattern
    return (slides and file.fields.get("attention.sliding_window")) or None


def _cache(file: Gguf, layer: int) -> KVCache:
    window = _window(file, layer)

    def size(field: str) -> int:
        usual = file.fields.get(field) or file.fields["embedding_length"] // file.in_layer(
            "attention.head_count", layer
        )
        return int(file.fields.get(f"{field}_swa", usual) if window else usual)

    key_size = size("attention.key_length")
    latent_size = key_size if "attention.key_length_mla" in file.fields else None
    return KVCache(_kv_heads(file, layer), key_size, size("attention.value_length"), window, latent_size)


def _states(file: Gguf, layers: int) -> tuple[State, ...]:
    if not (inner := file.fields.get("ssm.inner_size")):
        return ()
    state_size = file.fields["ssm.state_size"]
    channels = inner + 2 * file.fields.get("ssm.group_count", 0) * state_size
    return (State(inner * state_size, channels, file.fields["ssm.conv_kernel"] - 1),) * layers
