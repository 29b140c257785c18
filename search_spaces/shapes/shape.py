"""The tensors, caches and widths of a decoder: everything that its memory depends on."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property


class Role(Enum):
    """Decides whether a tensor is quantized, and how devices share it."""

    EMBEDDING = auto()
    HEAD = auto()  # absent where it is tied to the embedding
    QUERY = auto()  # the query and output projections, which have a slice for each query head
    KEY_VALUE = auto()
    FEED_FORWARD = auto()  # and other matrices that devices split evenly, such as those of recurrent layers
    EXPERT = auto()
    UNSPLIT = auto()  # matrices that every device holds whole
    SMALL = auto()  # norms, biases, routers and position tables: never quantized, never split


LAYER_MATRICES = frozenset({Role.QUERY, Role.KEY_VALUE, Role.FEED_FORWARD, Role.EXPERT, Role.UNSPLIT})


@dataclass(frozen=True)
class ScaleGroup:
    """The weights of a quantized matrix that share one scale. A device must hold whole groups."""

    dtype: str
    columns: int


@dataclass(frozen=True)
class WeightTensor:
    role: Role
    rows: int  # outputs
    columns: int = 1  # inputs
    copies: int = 1
    name: str = ""  # the module's name without the model's prefix, such as "layers.3.mlp.up_proj"
    active_copies: int | None = None  # the experts that one token is routed to; None if it uses every copy
    stored_bytes: float | None = None  # one copy with its scales, if the checkpoint stores it quantized
    scale_group: ScaleGroup | None = None  # None if it is not quantized, or a scale spans whole rows

    @property
    def parameters(self) -> int:
        return self.rows * self.columns * self.copies


@dataclass(frozen=True)
class KVCache:
    """What one attention layer keeps for each token."""

    heads: int
    key_size: int  # numbers in one head's key
    value_size: int
    window: int | None = None  # how many tokens back the layer attends; None if to all of them
    latent_size: int | None = None  # what latent attention (MLA) keeps in place of all heads' keys and values
    compression: int = 1  # the tokens that are merged into one entry
    is_index: bool = False  # it holds the keys by which sparse attention picks its tokens


@dataclass(frozen=True)
class State:
    """What one recurrent or convolution layer keeps for each sequence, however long the sequence is."""

    recurrent: int  # numbers kept in fp32
    channels: int = 0  # of the convolution
    kernel: int = 0  # the tokens that the convolution spans
    heads: tuple[int, ...] = ()  # the counts of heads or groups that devices share out

    @property
    def convolution(self) -> int:
        """Numbers kept in the format of the activations."""
        return self.channels * self.kernel


@dataclass(frozen=True)
class Quantization:
    """How a checkpoint that was published quantized stores its weights."""

    method: str  # the config's `quant_method`, such as "awq", "compressed-tensors" or "modelopt"
    dtype: str  # the format of most quantized weights, such as "fp8", "int8", "int4", "nf4", "mxfp4" or "nvfp4"


@dataclass(frozen=True)
class ModelShape:
    """Where layers differ, the head counts and sizes are those of the first attention layer."""

    family: str  # the language model's `model_type`
    vocabulary: int
    hidden: int
    heads: int
    kv_heads: int
    key_size: int  # numbers in one head's key
    value_size: int
    latent_size: int | None  # what latent attention (MLA) caches for a token, in place of keys and values
    windows: tuple[int | None, ...]  # for each layer, how many tokens back it attends; None if there is no limit
    feed_forward: int  # the widest MLP that one token passes through, summed over its experts
    gated: bool
    tensors: tuple[WeightTensor, ...]  # those of the language model
    max_positions: int | None
    tower_parameters: int  # those of the image and sound encoders; approximate unless read from headers
    is_guess: bool  # the architecture is unknown, and was read as if it were Llama
    caches: tuple[KVCache, ...] = ()  # empty if every layer caches what the fields above say
    states: tuple[State, ...] = ()  # not empty for a hybrid model
    quantization: Quantization | None = None
    tower_stored_bytes: int | None = None  # if the checkpoint stores the encoders quantized
    from_headers: bool = False  # the sizes of the weights come from the safetensors headers

    @property
    def layers(self) -> int:
        return len(self.windows)

    def is_same_model(self, other: "ModelShape") -> bool:
        """Whether the two could be one model in two formats."""
        sizes = [(each.layers, each.hidden, each.heads, each.kv_heads, each.vocabulary) for each in (self, other)]
        return sizes[0] == sizes[1]

    @property
    def kv_caches(self) -> tuple[KVCache, ...]:
        """One for each layer that keeps keys and values of its own."""
        sizes = self.kv_heads, self.key_size, self.value_size
        return self.caches or tuple(KVCache(*sizes, window, self.latent_size) for window in self.windows)

    @cached_property
    def distinct_caches(self) -> list[tuple[KVCache, int]]:
        """Each kind of cache, and how many layers have it."""
        return list(Counter(self.kv_caches).items())

    @cached_property
    def distinct_tensors(self) -> tuple[WeightTensor, ...]:
        """Equal tensors merged into copies of one, because a search sizes thousands of configs."""
        counts = Counter(replace(tensor, name="") for tensor in self.tensors)
        return tuple(
            replace(tensor, copies=tensor.copies * n, active_copies=tensor.active_copies and tensor.active_copies * n)
            for tensor, n in counts.items()
        )

    @property
    def parameters(self) -> int:
        return sum(tensor.parameters for tensor in self.distinct_tensors)

    @cached_property
    def matrices(self) -> int:
        """How many weight matrices it has. A layer's experts count as one expert."""
        return sum(tensor.role != Role.SMALL for tensor in self.tensors)

    @property
    def active_parameters(self) -> int:
        """The parameters that one token is multiplied by: its own experts only, and no table that is just looked up."""
        head = self.vocabulary * self.hidden if self.tied_embedding else 0
        multiplied = (tensor for tensor in self.distinct_tensors if tensor.role != Role.EMBEDDING)
        return head + sum(t.rows * t.columns * (t.active_copies or t.copies) for t in multiplied)

    @property
    def tied_embedding(self) -> bool:
        return all(tensor.role != Role.HEAD for tensor in self.distinct_tensors)
