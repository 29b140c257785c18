"""Prefetches weights at an even pace, so that waiting for memory overlaps all of the arithmetic."""

from compile_backends.iree.kernels.cpu.panel_work import CACHE_LINE, PREFETCH_BYTES, PanelWork
from compile_backends.iree.mlir.values import Index, Value, as_index
from search_spaces.arithmetic import ceil_div


class Lookahead:
    """A span of weights is passed over once for each tile. Each pass fetches its share of the next span.

    If the first pass fetched it all, that pass would wait for memory, and memory would be idle during the others.
    """

    def __init__(self, work: PanelWork, panel: Value, start: Value, length: int, passes: Index) -> None:
        self._words, codec = work.group.buffers["words"], work.matrix.codec
        self._word_bytes = self._words.element.bits // 8
        self._words_per_input = work.matrix.panel_width * codec.words_per_group / codec.group
        self._start = start
        self._passes = as_index(passes)
        size = round(length * self._words_per_input)
        self._share = (self._passes + (size - 1)) // self._passes
        self._origin = work.first_word(panel, start) + (size + PREFETCH_BYTES // self._word_bytes) - self._share

    def fetch(self, number: Index, k: Value, count: int) -> None:
        """For the pass with this number, as it takes `count` inputs from input k on."""
        words = round(count * self._words_per_input)
        lines = ceil_div(words * self._word_bytes, CACHE_LINE)
        pace = (self._passes + (ceil_div(words, lines) - 1)) // self._passes
        first = self._origin + self._share * number + (k - self._start) // count * (pace * lines)
        for line in range(lines):
            self._words.prefetch(first + pace * line)
