"""Why a request failed, in our words: the server's own might quote the prompt."""

from enum import StrEnum


class Fault(StrEnum):
    """Each reads on from "the request got"."""

    TIMED_OUT = "no answer in time"
    BROKEN_CONNECTION = "a broken connection"
    MALFORMED = "a malformed reply"
    SERVER_ERROR = "an error in mid-stream"
    NO_TOKENS = "a reply that streamed no tokens"
    NO_TEXT = "a reply of only empty chunks"
    UNSENT_TOKENS = "a reply that claims more tokens than it sent"
    SHORT_REPLY = "a reply with fewer tokens than asked for"
    CUT_PROMPT = "a reply to only part of the prompt, by the server's own `usage`"
    NO_USAGE = "a reply that lacks the server's usual count of the prompt"


def refused(status: int) -> str:
    return f"HTTP status {status}"
