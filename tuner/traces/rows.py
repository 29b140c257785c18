"""One request of a trace, in the form that all readers produce."""

from typing import NamedTuple

MOST_TOKENS = 100_000_000
TEMPLATE_TOKENS = 32  # about what a chat template adds to a short prompt


class Row(NamedTuple):
    time: float  # in seconds; NaN if the trace does not say
    input_tokens: int  # 0 if it is still to be counted from `prompt`
    output_tokens: int  # 0 if it is still to be counted from `reply`, or is unknown
    block_ids: tuple[int | str, ...] = ()  # Mooncake's ids of the prompt's blocks
    prompt: bytes = b""  # UTF-8
    reply: bytes = b""


class UnusableError(Exception):
    """A row has to be skipped. The message is the reason; it never quotes the row, which may hold a prompt."""


class AmbiguousError(Exception):
    """A value has two readings, so reading stops. The message says how to write it."""
