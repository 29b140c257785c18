"""Finds the prefixes that prompts share.

Each prompt is cut into blocks, and each block is hashed together with all before it, as a server's prefix cache does.
"""

import zlib
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.fleet.demand import NONE, Counts, PrefixTree
from tuner.traces.rows import Row

BLOCK_TOKENS = 512  # what one of Mooncake's ids stands for
_TEXT_BLOCK_BYTES = 32
_MOST_DISTINCT = 1 << 18
_REMEMBERED_BLOCKS = 1 << 22
_KEY_DEPTHS = np.array([1, 2, 4, 8, 16, 32, 64, 128, 256, 1024])
KEY_WIDTH = len(_KEY_DEPTHS)

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Blocks:
    """The blocks of several prompts, one prompt after the other."""

    hashes: Hashes
    tokens: NDArray[np.float64]
    starts: NDArray[np.int64]  # the index of each prompt's first block
    counts: NDArray[np.int64]  # how many blocks each prompt has

    @classmethod
    def of(cls, rows: Sequence[Row], input_tokens: Sequence[int]) -> "Blocks":
        lengths, is_text = np.array(input_tokens), np.array([bool(row.prompt) for row in rows])
        text_bytes = np.array([len(row.prompt) for row in rows])
        id_counts = np.minimum([len(row.block_ids) for row in rows], lengths)
        counts = np.where(is_text, -(-text_bytes // _TEXT_BLOCK_BYTES), id_counts)
        starts = np.cumsum(counts) - counts
        depth = np.arange(counts.sum()) - np.repeat(starts, counts)
        contents, of_text = np.empty(len(depth), np.uint64), np.repeat(is_text, counts)
        contents[of_text] = _text_contents(rows)
        contents[~of_text] = _id_contents(rows, id_counts)
        # A running sum within each prompt makes each block's hash depend on all blocks before it.
        sums = np.cumsum(_mixed(contents + _mixed(depth.astype(np.uint64) + 1)))
        before = np.concatenate([np.zeros(1, np.uint64), sums])[starts]
        of_text_block = lengths * _TEXT_BLOCK_BYTES / np.maximum(text_bytes, 1)
        size = np.repeat(np.where(is_text, of_text_block, _id_block_tokens(lengths, id_counts)), counts)
        tokens = np.minimum(size, np.repeat(lengths, counts) - depth * size)
        return cls(sums - np.repeat(before, counts), tokens, starts, counts)

    def sort_keys(self) -> NDArray[np.uint16]:
        """Returns a short key for each prompt. Sorting by it brings together prompts that share a long prefix."""
        keys = np.zeros((len(self.counts), KEY_WIDTH), np.uint16)
        reached = self.counts[:, None] >= _KEY_DEPTHS
        keys[reached] = self.hashes[(self.starts[:, None] + _KEY_DEPTHS - 1)[reached]].astype(np.uint16)
        return keys

    def shared_prefixes(self) -> list[tuple[tuple[int, int], ...]]:
        """Returns the blocks that each prompt shares with another, as (id, tokens), joined where no prompt forks."""
        users = Counter(self.hashes.tolist())
        joined: list[list[int]] = []
        sizes: dict[int, int] = {}
        for start, count in zip(self.starts, self.counts, strict=True):
            hashes, tokens = self.hashes[start : start + count].tolist(), 0.0
            joined.append([])
            for index, block in enumerate(hashes):
                if users[block] < 2:
                    break
                tokens += self.tokens[start + index]
                if index + 1 == count or users[hashes[index + 1]] < users[block]:
                    sizes[block] = min(int(tokens), sizes.get(block, int(tokens)))
                    joined[-1].append(block)
                    tokens = 0.0
        ids = {block: index for index, block in enumerate(sizes)}
        return [tuple((ids[block], sizes[block]) for block in blocks if sizes[block]) for blocks in joined]


def blocks_in_common(sorted_keys: NDArray[np.uint16]) -> int:
    """Returns roughly how many blocks the prompts share, each with the one before it in the order of their keys."""
    same = np.logical_and.accumulate((sorted_keys[1:] == sorted_keys[:-1]) & (sorted_keys[1:] != 0), axis=1)
    return int(same.sum(axis=0) @ np.diff(_KEY_DEPTHS, prepend=0))


class SharedTokens:
    """Counts the prompt tokens that repeat the start of an earlier prompt.

    That is all tokens less the distinct ones. Beyond a fixed number of distinct blocks, only those whose hash is in an
    ever smaller range are kept, and each stands for the others. The error is then about 0.3% of the distinct tokens.
    """

    def __init__(self) -> None:
        self._hashes: Hashes = np.empty(0, np.uint64)
        self._tokens: NDArray[np.float64] = np.empty(0)
        self._all_tokens, self._halvings = 0.0, 0

    def add(self, blocks: Blocks) -> None:
        self._all_tokens += blocks.tokens.sum()
        kept = self._in_range(blocks.hashes)
        self._hashes = np.concatenate([self._hashes, blocks.hashes[kept]])
        self._tokens = np.concatenate([self._tokens, blocks.tokens[kept]])
        if len(self._hashes) > 2 * _MOST_DISTINCT:
            self._compact()

    def total(self) -> float:
        self._compact()
        return max(0.0, float(self._all_tokens - self._tokens.sum() * 2**self._halvings))

    def _in_range(self, hashes: Hashes) -> NDArray[np.bool_]:
        return hashes <= np.uint64((2**64 - 1) >> self._halvings)

    def _compact(self) -> None:
        self._hashes, first = np.unique(self._hashes, return_index=True)
        self._tokens = self._tokens[first]
        while len(self._hashes) > _MOST_DISTINCT:
            self._halvings += 1
            kept = self._in_range(self._hashes)
            self._hashes, self._tokens = self._hashes[kept], self._tokens[kept]


class Forks:
    """Finds where each prompt parts from all earlier ones, and from that the tree of their shared blocks.

    Blocks are remembered in a table of fixed size, so a prefix that is not used for millions of blocks is forgotten.
    """

    def __init__(self) -> None:
        self._table = np.zeros((_REMEMBERED_BLOCKS, 2), np.uint32)  # a block's check sum, and its first request
        # For each prompt that shares something: itself, the first request with its last shared block, and how many
        # blocks and tokens it shares.
        self._forks = array("i")

    def add(self, blocks: Blocks, first_request: int) -> None:
        prompts = np.repeat(np.arange(len(blocks.counts)), blocks.counts)
        hashes, firsts, inverse = np.unique(blocks.hashes, return_index=True, return_inverse=True)
        slots = (hashes % _REMEMBERED_BLOCKS).astype(np.intp)
        checks = (hashes >> np.uint64(32)).astype(np.uint32) | 1
        is_known = self._table[slots, 0] == checks
        owners = np.where(is_known, self._table[slots, 1], first_request + prompts[firsts])
        for chosen in (~is_known, is_known):  # a block that is in use again keeps its slot
            self._table[slots[chosen]] = np.column_stack([checks[chosen], owners[chosen]])
        shared = np.flatnonzero(owners[inverse] != first_request + prompts)
        last = shared[np.diff(prompts[shared], append=NONE) != 0]
        starts = blocks.starts[prompts[last]]
        running = np.concatenate([[0], np.cumsum(blocks.tokens)])
        tokens = running[last + 1] - running[starts] + 1e-3
        forks = np.column_stack([first_request + prompts[last], owners[inverse[last]], last + 1 - starts, tokens])
        self._forks.frombytes(forks.astype(np.int32).tobytes())

    def tree(self, requests: int) -> tuple[PrefixTree, Counts]:
        """Returns the tree, and the last block of it in each request's prompt."""
        forking, owners, depths, tokens = np.array(self._forks, np.int64).reshape(-1, 4).T
        owner_of, depth_of = np.full(requests, NONE), np.zeros(requests, np.int64)
        owner_of[forking], depth_of[forking] = owners, depths
        while (is_older := depths <= depth_of[owners]).any():  # the table forgot the true owner
            owners[is_older] = owner_of[owners[is_older]]
        # A request's own blocks are cut wherever a later one parts from them. Each piece is a block of the tree.
        cuts, firsts, cut_of_fork = np.unique(owners << 32 | depths, return_index=True, return_inverse=True)
        last_blocks = np.full(requests, NONE, np.int32)
        last_blocks[forking] = cut_of_fork
        cut_owners = cuts >> 32
        follows_own = np.diff(cut_owners, prepend=NONE) == 0
        parents = np.where(follows_own, np.arange(len(cuts)) - 1, last_blocks[cut_owners])
        np.maximum.at(last_blocks, cut_owners, np.arange(len(cuts), dtype=np.int32))
        ends = np.append(tokens[firsts], 0)
        sizes = (ends[:-1] - ends[parents]).clip(min=0)
        return PrefixTree(parents.astype(np.int32), sizes.astype(np.int32)), last_blocks


def _id_block_tokens(lengths: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Returns Mooncake's block size, or if a prompt has too many ids for it, the largest power of two that fits."""
    largest = np.where(counts > 1, (lengths - 1) // np.maximum(counts - 1, 1), BLOCK_TOKENS)
    return np.asarray(2 ** np.floor(np.log2(np.minimum(largest, BLOCK_TOKENS))))


def _text_contents(rows: Sequence[Row]) -> Hashes:
    padded = b"".join(row.prompt + bytes(-len(row.prompt) % _TEXT_BLOCK_BYTES) for row in rows)
    words = np.frombuffer(padded, np.uint64).reshape(-1, _TEXT_BLOCK_BYTES // 8)
    contents = np.zeros(len(words), np.uint64)
    for column in words.T:
        contents = _mixed(contents + column)
    return contents


def _id_contents(rows: Sequence[Row], counts: NDArray[np.int64]) -> Hashes:
    ids = (block for row, count in zip(rows, counts.tolist(), strict=True) for block in row.block_ids[:count])
    # Python's own hash of a string differs from one process to the next.
    hashes = [zlib.crc32(block.encode(errors="replace")) if type(block) is str else hash(block) for block in ids]
    return np.array(hashes, np.int64).view(np.uint64)


def _mixed(words: Hashes) -> Hashes:
    """Spreads each bit of a word over all of it, with the constants of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
