"""Writes out chats as text, whichever API or data set they come from."""

import json
from typing import Any

from tuner.traces.cells import is_empty, nested
from tuner.traces.columns import Columns
from tuner.traces.rows import UnusableError

_ASSISTANTS = ("gpt", "chatgpt", "bing", "bard", "model", "bot", "ai", "function_call", "tool_call")
_ROLES = {"human": "user"} | dict.fromkeys(_ASSISTANTS, "assistant")
_CALLS = ("function_call", "tool_call", "tool_use", "server_tool_use", "custom_tool_call")  # types of parts
REASONING = ("reasoning_content", "reasoning", "thinking")  # keys of a message, and types of parts
_KEYS_OF_TEXT = (
    *("content", "value", "text", "parts", "refusal", "output", "summary"),
    *("toolResult", "reasoningContent", "reasoningText"),  # Bedrock's
)
_PLAIN_MESSAGES = ({"role", "content"}, {"from", "value"})
_KEYS_OF_CALLS = ("tool_calls", "function_call", "functionCall", "functionResponse", "function_response", "toolUse")


def turns_of(messages: Any) -> list[tuple[str, dict[str, Any]]]:
    """Returns each message with its role."""
    if not isinstance(messages := nested(messages), list) or not all(isinstance(each, dict) for each in messages):
        raise UnusableError("its messages are not a list of objects")
    return [(role_of(message), message) for message in messages]


def role_of(message: dict[str, Any]) -> str:
    role = str(message.get("role") or message.get("from") or message.get("type") or "user").strip().lower()
    return _ROLES.get(role, role)


def preamble_of(request: dict[str, Any], columns: Columns) -> str:
    """Returns the tools and the system prompt that a request keeps beside its messages."""
    text = ""
    if columns.tools and not is_empty(tools := request[columns.tools]) and tools and tools != "[]":
        text += _as_text(tools) + "\n"
    if columns.system and (system := text_of(request[columns.system])):
        text += f"system: {system}\n"
    return text


def text_of(content: Any, *, with_reasoning: bool = True) -> str:
    """Returns the text of a message, of its content, or of one part of that. Images, sound and files have none."""
    if type(content) is str:
        return content
    if isinstance(content, list):
        return "".join(text_of(part, with_reasoning=with_reasoning) for part in content)
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if content.keys() in _PLAIN_MESSAGES and type(text := content.get("content") or content.get("value")) is str:
        return text
    kind = content.get("type")
    if not with_reasoning and (kind in REASONING or content.get("thought") or "reasoningContent" in content):
        return ""
    inner = _first(content, _KEYS_OF_TEXT)
    text = text_of(inner, with_reasoning=with_reasoning)
    if isinstance(inner, dict) and not text and "type" not in inner:  # a tool's result, as data
        text = _as_text(inner)
    if kind in _CALLS and not text:
        text = _as_text({key: content[key] for key in ("name", "arguments", "input", "function") if key in content})
    if calls := _first(content, (*_KEYS_OF_CALLS, "json")):
        text += _as_text(calls)
    if with_reasoning:
        text = text_of(_first(content, REASONING)) + text
    return text


def _first(content: dict[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if value := content.get(key):
            return value
    return None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")  # JSON can hold half of a surrogate pair
