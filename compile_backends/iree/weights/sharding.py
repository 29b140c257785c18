"""Which heads, feed-forward units and tokens each device holds. All shards are the same size; padding is zero."""

from dataclasses import dataclass

from compile_backends.iree.model.architecture import Architecture
from search_spaces.arithmetic import ceil_div, round_up

PADDING = -1


@dataclass(frozen=True)
class Sharding:
    model: Architecture
    devices: int
    alignment: int  # a shard's feed-forward width is a multiple of this
    vocabulary_alignment: int = 1

    @property
    def _copies(self) -> int:
        """With more devices than KV heads, each KV head is copied and its query heads are split among the copies."""
        return max(1, self.devices // self.model.kv_heads)

    @property
    def kv_heads(self) -> int:
        return ceil_div(self.model.kv_heads, self.devices)

    @property
    def queries_per_kv_head(self) -> int:
        return ceil_div(self.model.heads // self.model.kv_heads, self._copies)

    @property
    def heads(self) -> int:
        return self.kv_heads * self.queries_per_kv_head

    @property
    def feed_forward(self) -> int:
        return round_up(ceil_div(self.model.feed_forward, self.devices), self.alignment)

    @property
    def vocabulary(self) -> int:
        return round_up(ceil_div(self.model.vocabulary, self.devices), self.vocabulary_alignment)

    def kv_heads_of(self, device: int) -> list[int]:
        return _window(device // self._copies, self.kv_heads, self.model.kv_heads)

    def heads_of(self, device: int) -> list[int]:
        group = self.model.heads // self.model.kv_heads
        members = _window(device % self._copies, self.queries_per_kv_head, group)
        return [
            PADDING if PADDING in (kv_head, member) else kv_head * group + member
            for kv_head in self.kv_heads_of(device)
            for member in members
        ]

    def units_of(self, device: int) -> list[int]:
        return _window(device, self.feed_forward, self.model.feed_forward)


def _window(number: int, size: int, total: int) -> list[int]:
    return [item if item < total else PADDING for item in range(number * size, (number + 1) * size)]
