"""Every choice that changes the MLIR of a module."""

import math
from dataclasses import dataclass

from compile_backends.iree.weights.codecs import CODECS, FLOAT8
from compile_backends.iree.weights.integer_codecs import WHOLE_ROW_BLOCK
from compile_backends.iree.weights.layout import Array, WeightLayout

KV_ELEMENTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int8": "i8"} | dict.fromkeys(FLOAT8, "i8")
# IREE uses a GPU's matrix instructions only where the innermost sizes are known multiples of MATRIX_SIDE.
MATRIX_SIDE = 16
ROW_TILE = 128  # on a GPU, the rows of prefill's products are padded to a multiple of this
QUERY_TILE = 32  # on a GPU, each sequence's share of a prefill call is cut into tiles of this many tokens


@dataclass(frozen=True)
class VectorPlan:
    tile_rows: int  # how many tokens share one pass over the weights
    activations: str  # the format in which a product takes its input: fp32, int16 or int8
    register_bits: int  # the width of the integer instructions
    has_vnni: bool
    activation_block: int = WHOLE_ROW_BLOCK


@dataclass(frozen=True)
class ModulePlan:
    weights: WeightLayout
    kv_dtype: str
    attention: str  # plain, fused or paged
    page_size: int
    decode_batch: int | None  # None if the module decodes a batch of any size
    vectors: VectorPlan | None  # None unless the weights are in panels
    shared_layer: bool  # one function for all layers, which compiles faster and runs slower
    on_gpu: bool

    @property
    def operand(self) -> str:
        """The type of matmul operands and of the logits. Only GPUs gain from 16 bits; sums are always fp32."""
        codec = CODECS[self.weights.dtype]
        return "f32" if not self.on_gpu else "f16" if codec.scale else codec.word

    @property
    def prompt_multiple(self) -> int:
        """IREE's generated kernels take prompts padded to whole pages, and on a GPU to whole tiles. Ours take any."""
        if self.on_gpu:
            return math.lcm(self.context_block, QUERY_TILE)
        return 1 if self.weights.panel_width else self.page_size

    @property
    def context_block(self) -> int:
        """The tokens that a GPU's attention reads through one entry of its table: a page, if it fills whole tiles."""
        return MATRIX_SIDE if self.page_size % MATRIX_SIDE else self.page_size

    @property
    def cached_head_size(self) -> int:
        """A GPU pads each head with zeros, because IREE's attention uses matrix instructions only for powers of two."""
        size = self.weights.model.head_size
        return max(MATRIX_SIDE, 1 << (size - 1).bit_length()) if self.on_gpu else size

    @property
    def cache_planes(self) -> dict[str, Array]:
        """The arrays of the KV cache that each device keeps for one token in one layer."""
        heads, head_size = self.weights.sharding.kv_heads, self.cached_head_size
        planes = dict.fromkeys(("keys", "values"), Array((heads, head_size), KV_ELEMENTS[self.kv_dtype]))
        if KV_ELEMENTS[self.kv_dtype] == "i8":
            planes |= dict.fromkeys(("keys_scales", "values_scales"), Array((heads,), "f32"))
        return planes
