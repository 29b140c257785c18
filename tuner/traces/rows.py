"""One request of a trace, in the form that all readers produce."""

from enum import IntFlag, auto
from typing import Any, NamedTuple

MOST_TOKENS = 100_000_000
TEMPLATE_TOKENS = 32  # about what a chat template adds to a short prompt


class Feature(IntFlag):
    """What a logged request holds."""

    TEXT = auto()
    TOOLS = auto()
    SCHEMA = auto()  # any constraint on the form of its reply
    # These cannot be sent:
    MEDIA = auto()
    HOSTED_TOOLS = auto()
    REMOTE_SCHEMA = auto()
    LOGIT_BIAS = auto()


# Each continues "3 of 10 requests".
LEFT_OUT = {
    Feature.MEDIA: "have images, sound or files, which are not sent",
    Feature.HOSTED_TOOLS: "have tools other than functions, such as a provider's web search, which are not sent",
    Feature.REMOTE_SCHEMA: "have a schema that refers to another document; the reference is not sent",
    Feature.LOGIT_BIAS: "have a `logit_bias`, which is not sent, since its token ids may be another model's",
}


class LoggedRequest(NamedTuple):
    """A request as its log has it."""

    request: dict[str, Any]
    prompt: str | list[dict[str, Any]]  # its text, or its messages
    is_chat: bool
    system_key: str
    tools_key: str
    keeps_reasoning: bool = True  # of the assistant's earlier turns


class Row(NamedTuple):
    time: float  # in seconds; NaN if the trace does not say
    input_tokens: int  # 0 if it is still to be counted from `prompt`
    output_tokens: int  # 0 if it is still to be counted from `reply`, or is unknown
    block_ids: tuple[int | str, ...] = ()  # Mooncake's ids of the prompt's blocks
    prompt: bytes = b""  # UTF-8
    reply: bytes = b""
    logged: LoggedRequest | None = None  # what `prompt` was written from, even if that is too short to be kept


class UnusableError(Exception):
    """A row has to be skipped. The message is the reason; it never quotes the row, which may hold a prompt."""


class AmbiguousError(Exception):
    """A value has two readings, so reading stops. The message says how to write it."""
