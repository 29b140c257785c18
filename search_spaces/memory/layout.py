"""How a toolchain stores a model on one device, in which number formats, and the bytes that follow."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from search_spaces.arithmetic import ceil_div
from search_spaces.knobs import Config
from search_spaces.memory.profile import Allocation
from search_spaces.shapes.shape import LAYER_MATRICES as LAYER_MATRICES
from search_spaces.shapes.shape import KVCache, ModelShape, Role, WeightTensor

VOCABULARY_TABLES = frozenset({Role.EMBEDDING, Role.HEAD})
_RECURRENT_STATE_BYTES = 4


@dataclass(frozen=True)
class NumberFormat:
    bits: int
    scale_bytes: int = 0  # for each block
    block: int | None = None  # how many numbers of a row share a scale; None for the whole row

    def size_bytes(self, rows: int, columns: int) -> int:
        blocks = ceil_div(columns, self.block or columns)
        return ceil_div(rows * columns * self.bits, 8) + rows * blocks * self.scale_bytes


# The usual layout of each format. A backend that stores one differently replaces it in its own `Layout`.
WEIGHT_FORMATS = {
    "fp32": NumberFormat(32),
    "fp16": NumberFormat(16),
    "bf16": NumberFormat(16),
    "fp8": NumberFormat(8, scale_bytes=4),
    "int8": NumberFormat(8, scale_bytes=4),
    "mx6": NumberFormat(6, scale_bytes=1, block=32),  # OCP Microscaling
    "int5": NumberFormat(5, scale_bytes=2, block=64),
    "int4": NumberFormat(4, scale_bytes=2, block=128),  # GPTQ's usual groups
    "nf4": NumberFormat(4, scale_bytes=4, block=64),  # bitsandbytes
}
# An 8-bit cache usually has one scale for a whole tensor.
CACHE_FORMATS = WEIGHT_FORMATS | {"fp8": NumberFormat(8), "int8": NumberFormat(8)}


def float_bytes(dtype: str) -> int:
    """The bytes of one activation, or of one weight that stays unquantized, when the weights have this format."""
    return 4 if dtype == "fp32" else 2


@dataclass(frozen=True)
class Layout:
    """Start from `usual`, and `replace` the fields in which the toolchain differs."""

    shape: ModelShape
    weight_format: NumberFormat  # ignored for a quantized checkpoint, whose weights stay as they are stored
    cache_format: NumberFormat
    float_bytes: int
    devices: int
    heads: int  # on the fullest device
    kv_heads: int
    quantized: Collection[Role] = LAYER_MATRICES  # the tensors that take `weight_format`
    split_tables: Collection[Role] = VOCABULARY_TABLES  # each device holds any other table whole
    caches_latents: bool = True  # False if latent attention caches full keys and values
    loads_towers: bool = False  # whether the image and sound encoders are loaded, and split over the devices
    data_parallel: int = 1  # the copies of the rest of the model that share one set of experts

    @staticmethod
    def usual(shape: ModelShape, config: Config) -> Layout:
        """Each device gets whole heads, so KV heads are copied where devices outnumber them."""
        dtype, devices = config["dtype"], config.get("tp_degree", 1)
        return Layout(
            shape=shape,
            weight_format=WEIGHT_FORMATS[dtype],
            cache_format=CACHE_FORMATS[config.get("kv_dtype", "fp32" if dtype == "fp32" else "fp16")],
            float_bytes=float_bytes(dtype),
            devices=devices,
            heads=ceil_div(shape.heads, devices),
            kv_heads=ceil_div(shape.kv_heads, devices),
        )

    @property
    def expert_devices(self) -> int:
        return self.devices * self.data_parallel

    @property
    def weight_bytes(self) -> int:
        towers = ceil_div(self.tower_bytes, self.devices) if self.loads_towers else 0
        return towers + sum(self.tensor_bytes(tensor) * tensor.copies for tensor in self._tensors)

    @property
    def multiplied(self) -> list[WeightTensor]:
        """The tensors that a step reads: no table but the head."""
        read = [tensor for tensor in self._tensors if tensor.role != Role.EMBEDDING]
        if all(tensor.role != Role.HEAD for tensor in read):  # the embedding serves as the head
            read.append(next(tensor for tensor in self._tensors if tensor.role == Role.EMBEDDING))
        return read

    @property
    def tower_bytes(self) -> int:
        """The size of the image and sound encoders, over all devices."""
        return self.shape.tower_stored_bytes or self.shape.tower_parameters * self.float_bytes

    @property
    def largest_weight(self) -> Allocation:
        tensor = max(self._tensors, key=self.tensor_bytes)
        what = f"the {tensor.role.name.lower()}" if tensor.role in VOCABULARY_TABLES else "a weight matrix"
        return Allocation(what, self.tensor_bytes(tensor))

    @property
    def kv_bytes_per_token(self) -> int:
        return sum(count * self.entry_bytes(cache) // cache.compression for cache, count in self.shape.distinct_caches)

    def entry_bytes(self, cache: KVCache) -> int:
        """What one layer caches for a token, or for a run of tokens that it compresses."""
        return sum(self._planes(cache))

    @property
    def state_bytes(self) -> int:
        """What a hybrid model's recurrent layers keep for one sequence, whatever its length."""
        sizes = (s.recurrent * _RECURRENT_STATE_BYTES + s.convolution * self.float_bytes for s in self.shape.states)
        return ceil_div(sum(sizes), self.devices)

    def cache_bytes(self, batch: int, context: int, *, within_windows: bool = False) -> int:
        """The KV cache and the recurrent state. With `within_windows`, a sliding layer keeps only its window."""
        sequence = self.state_bytes
        for cache, count in self.shape.distinct_caches:
            tokens = min(context, cache.window) if cache.window and within_windows else context
            sequence += count * (tokens // cache.compression) * self.entry_bytes(cache)
        return batch * sequence

    def largest_cache_tensor(self, batch: int, context: int) -> Allocation:
        widest = max(max(self._planes(cache)) for cache, _ in self.shape.distinct_caches)
        return Allocation("one layer's keys", batch * context * widest)

    def _planes(self, cache: KVCache) -> list[int]:
        """The bytes of each tensor that a layer caches, for one token."""
        if cache.latent_size and self.caches_latents:
            return [self.cache_format.size_bytes(1, cache.latent_size)]
        heads = self.kv_heads if cache.heads == self.shape.kv_heads else ceil_div(cache.heads, self.devices)
        return [self.cache_format.size_bytes(heads, size) for size in (cache.key_size, cache.value_size) if size]

    @property
    def _tensors(self) -> tuple[WeightTensor, ...]:
        shape = self.shape
        if self._converts(Role.HEAD) and self.weight_format.scale_bytes and shape.tied_embedding:
            # The lookup needs the table as it is, so a quantized head is a second copy.
            return (*shape.distinct_tensors, WeightTensor(Role.HEAD, shape.vocabulary, shape.hidden))
        return shape.distinct_tensors

    def _converts(self, role: Role) -> bool:
        return role in self.quantized and not self.shape.quantization

    def tensor_bytes(self, tensor: WeightTensor) -> int:
        if tensor.stored_bytes is not None:
            return math.ceil(tensor.stored_bytes * self.share(tensor.role))
        rows = math.ceil(tensor.rows * self.share(tensor.role))
        if self._converts(tensor.role):
            return self.weight_format.size_bytes(rows, tensor.columns)
        return rows * tensor.columns * self.float_bytes

    def share(self, role: Role) -> float:
        """The part of a tensor that is on this device."""
        if role == Role.QUERY:
            return self.heads / self.shape.heads
        if role == Role.KEY_VALUE:
            return self.kv_heads / self.shape.kv_heads
        if role == Role.EXPERT:
            return 1 / self.expert_devices
        return 1 / self.devices if role in (Role.FEED_FORWARD, *self.split_tables) else 1
