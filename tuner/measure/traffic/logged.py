"""What a logged request demands of the load: how it is sent again, and how its reply may end."""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from search_spaces.traffic import CONSTRAINTS, Arrival

Fields = dict[str, Any]  # of a request in OpenAI's form

_GREETING: Fields = {"messages": [{"role": "user", "content": "Hi"}]}
_TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}
_SCHEMA = {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}}}
_NAMED = "named"


@dataclass(frozen=True)
class RequestForm:
    is_chat: bool = False
    tool_choice: str | None = None  # auto, none, required or named; None without tools
    response_format: str | None = None  # its type
    # A grammar has nothing to say after its end, so servers refuse `ignore_eos` with one, or break.
    may_end_early: bool = False

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def of(body: str | None) -> "RequestForm":
        fields = json.loads(body or "{}")
        choice = fields.get("tool_choice", "auto") if "tools" in fields else None
        return RequestForm(
            "messages" in fields,
            _NAMED if isinstance(choice, dict) else choice,
            fields.get("response_format", {}).get("type"),
            "tools" in fields or bool(fields.keys() & CONSTRAINTS),
        )

    @property
    def needs_call(self) -> bool:
        return self.tool_choice in ("required", _NAMED)


def fields_to_send(body: str, mark: str) -> Fields:
    """Puts `mark` where a prompt can start: a template may begin with the first message or with the first tool."""
    fields: Fields = json.loads(body)
    fields.pop("stop", None)  # the logged length is already that of the stopped reply
    if mark and "messages" in fields:
        fields["messages"][0]["content"] = mark + fields["messages"][0]["content"]
        for tool in fields.get("tools", ())[:1]:
            tool["function"]["description"] = f"{mark}{tool['function'].get('description', '')}"
    return fields


def surely_read(fields: Fields) -> str:
    """The text that every chat template keeps. Many leave out the reasoning of earlier turns."""
    if "messages" not in fields:
        return str(fields["prompt"])
    return " ".join(message["content"].rpartition("</think>")[2] for message in fields["messages"])


def examples_of(arrivals: Sequence[Arrival]) -> Iterator[tuple[str, int, Arrival]]:
    """Yields each kind of chat, how many requests are of it, and a tiny one of our own. A plain chat comes first."""
    chats = [form for arrival in arrivals if (form := RequestForm.of(arrival.body)).is_chat]
    if chats:
        yield "a chat", len(chats), _example({})
    choices = [form.tool_choice for form in chats if form.tool_choice]
    for choice in sorted(set(choices)):
        written = {"type": "function", "function": {"name": "f"}} if choice == _NAMED else choice
        example = _example({"tools": [_TOOL], "tool_choice": written})
        yield f"a chat with tools (`tool_choice` {choice})", choices.count(choice), example
    formats = [form.response_format for form in chats if form.response_format]
    for kind in sorted(set(formats)):
        example = _example({"response_format": _SCHEMA if kind == _SCHEMA["type"] else {"type": kind}})
        yield f"a chat with a `response_format` ({kind})", formats.count(kind), example


def _example(fields: Fields) -> Arrival:
    return Arrival(1, 1, body=json.dumps(_GREETING | fields))
