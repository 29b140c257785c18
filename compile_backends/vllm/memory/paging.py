"""How vLLM cuts its KV pool into blocks, and how many of them a request takes.

Layers of one kind are put into groups of equal size. Every block has the same bytes, and serves one group: it holds a
run of tokens for each of that group's layers, or one recurrent state for each.
"""

from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction

from compile_backends.plugin import Config
from compile_backends.vllm.memory.drafter import drafter_of
from compile_backends.vllm.memory.weights import compresses_tokens, entry_bytes, layout_of, on_a_stage, state_bytes
from compile_backends.vllm.target import Target, captures_graphs, flag_options
from search_spaces.arithmetic import ceil_div, round_up
from search_spaces.memory.layout import Layout
from search_spaces.shapes.shape import KVCache

COMPRESSED_BLOCK_TOKENS = 256  # the only block size of DeepSeek-V4's kernels
# The first release with each change.
_EVENS_OUT_GROUPS = (0, 19)
_CHECKS_STATE_BLOCKS = (0, 20)
_COUNTS_WHOLE_REQUESTS = (0, 21)
_COUNTS_QUEUED_STEPS = (0, 26)
_COUNTS_WHOLE_BLOCKS = (0, 27)
_KEEPS_ONLY_LAST_STATES = (0, 28)
_RESERVES_FIRST_BLOCK = (0, 29)
_CHECKPOINTS_MAMBA_STATES = (0, 32)
_CHECKPOINTS_OTHER_STATES = (0, 33)
_MAMBA_FAMILIES = ("nemotron_h", "falcon_h1", "granitemoehybrid", "bamba", "jamba")
_LATENT_BLOCK_MULTIPLE = 128
_PAGE_ENTRIES = 64  # what one layer of DeepSeek-V4 has of a block
_PAGE_ALIGNMENT = 576
_CACHES_PREFIXES_OF_HYBRIDS = (0, 28)  # the first release that does so unasked


@dataclass(frozen=True)
class Group:
    block_tokens: int
    window: int | None = None
    fixed_blocks: int | None = None  # a group of recurrent layers takes these, however long the request is
    filled: Fraction = Fraction(1)  # how much of a block counts in vLLM's log

    def blocks(self, tokens: int, in_flight: int) -> int:
        """A window also keeps the `in_flight` tokens of the running steps, and may start inside a block."""
        if self.fixed_blocks:
            return self.fixed_blocks
        if self.window:
            return ceil_div(min(self.window - 1 + in_flight, tokens), self.block_tokens) + 1
        return ceil_div(tokens, self.block_tokens)


@dataclass(frozen=True)
class Paging:
    block_bytes: int
    groups: tuple[Group, ...]

    def request_bytes(self, tokens: int, in_flight: int = 0) -> int:
        return self.block_bytes * sum(group.blocks(tokens, in_flight) for group in self.groups)


def paging_of(target: Target, config: Config) -> Paging:
    layout = layout_of(target, config)
    if target.family == "qaic":  # its program keeps one whole context for each sequence
        length = config["max_model_len"]
        return Paging(layout.cache_bytes(1, length), (Group(length),))
    paging = _compressed(target, layout) if compresses_tokens(target.shape) else _usual(target, layout, config)
    return replace(paging, block_bytes=on_a_stage(target, config, paging.block_bytes))


def longest_request_bytes(target: Target, config: Config) -> int:
    """The KV cache of one request of `max_model_len`. vLLM does not start with a smaller pool."""
    paging = paging_of(target, config)
    reserved = paging.block_bytes if target.release >= _RESERVES_FIRST_BLOCK else 0
    return reserved + paging.request_bytes(config["max_model_len"], _in_flight(target, config))


def batch_state_bytes(target: Target, config: Config) -> int:
    """The pool that a hybrid needs to capture whole graphs: a block for each sequence. It is 0 where none is needed."""
    is_checked = target.family in ("nvidia", "amd") and target.release >= _CHECKS_STATE_BLOCKS
    if not (is_checked and target.shape.states and captures_graphs(config) and config["optimization_level"] > 1):
        return 0
    return int(config["batch_size"] * paging_of(target, config).block_bytes)


def logged_tokens_per_block(target: Target, config: Config, paging: Paging) -> Fraction:
    """vLLM logs the requests of `max_model_len` that fit, times that length. It used to ignore windows and states."""
    if target.release < _COUNTS_WHOLE_REQUESTS:
        return Fraction(min(group.block_tokens for group in paging.groups), len(paging.groups))
    length, in_flight = config["max_model_len"], _in_flight(target, config)
    blocks = (group.blocks(length, in_flight) * group.filled for group in paging.groups)
    return Fraction(length) / sum(blocks)


def _in_flight(target: Target, config: Config) -> int:
    """The tokens of all steps that may be under way at once."""
    is_queued = bool(config.get("async_scheduling")) and not config.get("num_speculative_tokens")
    steps = config.get("pipeline_parallel_size", 1) + is_queued if target.release >= _COUNTS_QUEUED_STEPS else 1
    return int(steps * config["max_num_batched_tokens"])


def _usual(target: Target, layout: Layout, config: Config) -> Paging:
    attention, states = _attention_layers(target, layout, config), target.shape.states
    block_tokens = config["block_seq_stride"]
    if not states and len({window for window, _ in attention}) == 1:
        token_bytes = sum(size for _, size in attention)
        return Paging(block_tokens * token_bytes, (Group(block_tokens, attention[0][0]),))
    widest = max(size for _, size in attention)
    if states:  # a block grows until one layer's part of it holds a state
        largest = max(state_bytes(target, layout, config, state) for state in set(states))
        multiple = max(block_tokens, _LATENT_BLOCK_MULTIPLE) if target.shape.latent_size else block_tokens
        block_tokens = round_up(ceil_div(largest, widest), multiple)
    # A narrower layer puts more tokens into a block if that fills the block exactly, and is padded otherwise.
    layers = Counter(
        Group(block_tokens * (1 if widest % size else widest // size), window) for window, size in attention
    )
    kinds = list(layers.items())
    if states:
        kinds.append((Group(block_tokens, fixed_blocks=_state_blocks(target, config)), len(states)))
    size = _group_size(target, [count for _, count in kinds])
    groups = (group for group, count in kinds for _ in range(ceil_div(count, size)))
    return Paging(size * block_tokens * widest, tuple(groups))


def _attention_layers(target: Target, layout: Layout, config: Config) -> list[tuple[int | None, int]]:
    """Each layer's window, and its bytes for a token. An indexer's keys are counted with their layer."""
    drafters = drafter_of(target, layout, config).caches
    distinct = (*(cache for cache, _ in target.shape.distinct_caches), *set(drafters))
    sizes = {cache: entry_bytes(target, layout, cache) for cache in distinct}
    keeps_windows = not flag_options(config).get("disable-hybrid-kv-cache-manager")
    layers: list[tuple[int | None, int]] = []
    for cache in (*target.shape.kv_caches, *drafters):
        own_layer = layers.pop()[1] if cache.is_index else 0
        layers.append((cache.window if keeps_windows else None, own_layer + sizes[cache]))
    return layers


def _group_size(target: Target, counts: list[int]) -> int:
    """The layers of the rarest kind, unless padding every kind to the commonest wastes little."""
    little = 1.5 if target.release >= _EVENS_OUT_GROUPS else 1.25
    return max(counts) if max(counts) < little * min(counts) else min(counts)


def _state_blocks(target: Target, config: Config) -> int | None:
    """The states that one request keeps in each recurrent layer; None if it keeps one for every block of tokens."""
    running = 1 + int(config.get("num_speculative_tokens", 0))
    if not config["enable_prefix_caching"]:
        return running
    is_mamba = target.shape.family in _MAMBA_FAMILIES
    if is_mamba and target.release < _KEEPS_ONLY_LAST_STATES:
        return None
    has_checkpoint = target.release >= (_CHECKPOINTS_MAMBA_STATES if is_mamba else _CHECKPOINTS_OTHER_STATES)
    return running + 1 + has_checkpoint  # also the state at the last block's end, which is cached


def _compressed(target: Target, layout: Layout) -> Paging:
    """DeepSeek-V4. One group has all compressed entries, and the others the tokens that are not compressed yet."""

    def page_bytes(cache: KVCache, entries: int = _PAGE_ENTRIES) -> int:
        return round_up(entries * entry_bytes(target, layout, cache), _PAGE_ALIGNMENT)

    caches = target.shape.kv_caches
    compressed = (cache for cache in caches if cache.compression > 1)
    block_bytes = sum(page_bytes(cache, COMPRESSED_BLOCK_TOKENS // cache.compression) for cache in compressed)
    recent: Counter[Group] = Counter()  # the bytes of a page in each layer
    for cache in caches:
        group = Group(_PAGE_ENTRIES, cache.window) if cache.window else _awaiting_compression(cache)
        recent[group] += page_bytes(cache)
    is_exact = target.release >= _COUNTS_WHOLE_BLOCKS
    groups = [Group(COMPRESSED_BLOCK_TOKENS)]
    for group, size in recent.items():
        count = max(1, round(size / block_bytes))
        groups += [group if is_exact else replace(group, filled=Fraction(size, count * block_bytes))] * count
    padding = 0 if is_exact else page_bytes(caches[0])  # half of the windows are one more than the finer layers
    return Paging(block_bytes + padding, tuple(groups))


def _awaiting_compression(cache: KVCache) -> Group:
    """Short runs overlap, so that two of them are pending."""
    return Group(4, window=8) if cache.compression == 4 else Group(8, window=cache.compression)


def plain_block_size(target: Target) -> int:
    return COMPRESSED_BLOCK_TOKENS if compresses_tokens(target.shape) else target.plain_block_size


def plain_prefix_caching(target: Target) -> bool:
    return not target.shape.states or target.release >= _CACHES_PREFIXES_OF_HYBRIDS
