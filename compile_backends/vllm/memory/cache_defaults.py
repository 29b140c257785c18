"""The defaults of a plain `vllm serve` that follow from the kind of cache that a model has."""

from compile_backends.vllm.memory.cache_format import compresses_tokens
from compile_backends.vllm.memory.paging import COMPRESSED_BLOCK_TOKENS
from compile_backends.vllm.target import Target

_CACHES_PREFIXES_OF_HYBRIDS = (0, 28)  # the first release that does so unasked


def plain_block_size(target: Target) -> int:
    return COMPRESSED_BLOCK_TOKENS if compresses_tokens(target.shape) else target.plain_block_size


def plain_prefix_caching(target: Target) -> bool:
    return not target.shape.states or target.release >= _CACHES_PREFIXES_OF_HYBRIDS
