"""The model's chat template. It is someone else's code, so it runs in Jinja's sandbox."""

import functools
import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic_core import from_json

from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.schema import CalledFunction, Function, Message, Tool, ToolCall
from compile_backends.runtime.serving.structure import CALL_FORMATS, TAGGED, THOUGHT_END, CallFormat

_TOOL_GUIDE = """You can use these tools:
{tools}

To use one, write the following:
<tool_call>
{{"name": ..., "arguments": {{...}}}}
</tool_call>"""
# A conversation that shows how a template writes tools and calls.
_PROBE = "probe_function"
_PROBE_TOOL = Tool(type="function", function=Function(name=_PROBE))
_PROBE_ARGUMENTS = '{"probe_key": 1}'
_PROBE_CALL = ToolCall(id="123456789", function=CalledFunction(name=_PROBE, arguments=_PROBE_ARGUMENTS))
_PROBE_REPLY = Message(role="assistant", tool_calls=[_PROBE_CALL])


class ChatTemplate:
    """Renders a conversation exactly as transformers does.

    A template that knows no tools would drop them. It gets the tools, calls and results as the text of messages.
    """

    def __init__(self, folder: Path) -> None:
        settings_file, own_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        settings = json.loads(settings_file.read_bytes()) if settings_file.exists() else {}
        source = own_file.read_text(encoding="utf-8") if own_file.exists() else settings.get("chat_template")
        named = (
            {entry["name"]: entry["template"] for entry in source} if isinstance(source, list) else {"default": source}
        )
        self._source: str | None = named.get("default")
        self._source_for_tools: str | None = named.get("tool_use", self._source)
        self.exists = bool(self._source)
        self.may_think = THOUGHT_END in (self._source or "")
        tokens = {name: value for name, value in settings.items() if name.endswith("_token")}
        self.special_tokens = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in tokens.items()
            if isinstance(value, (str, dict))
        }

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any], tools: Sequence[Tool] = ()) -> str:
        """`variables` are the request's `chat_template_kwargs`, such as Qwen3's `enable_thinking`."""
        if not tools and not any(message.tool_calls or message.role == "tool" for message in messages):
            return _render(
                self._source, [_plain(message) for message in messages], {**self.special_tokens, **variables}
            )
        if not self._knows_tools:
            return _render(self._source, _as_text(messages, tools), {**self.special_tokens, **variables})
        return self._with_tools(messages, variables, tools, self.call_format.id_length if self.call_format else None)

    @functools.cached_property
    def call_format(self) -> CallFormat | None:
        """Is None if the template writes calls in a way that we cannot read."""
        if not self._knows_tools:
            return TAGGED
        text = self._probe(_PROBE_REPLY).replace(f"[CALL_ID]{_PROBE_CALL.id}", "")
        for known in CALL_FORMATS.values():
            marker = "" if known.is_marker_optional else known.marker
            calls = (
                marker + opening + _PROBE + known.before_arguments + _PROBE_ARGUMENTS for opening in known.openings
            )
            if any(call in text for call in calls):
                return known
        return None

    @functools.cached_property
    def _knows_tools(self) -> bool:
        return _PROBE in self._probe() and "probe_key" in self._probe(_PROBE_REPLY)

    def _probe(self, *replies: Message) -> str:
        question = Message.model_validate({"role": "user", "content": "Hello"})
        try:
            return self._with_tools([question, *replies], {"add_generation_prompt": not replies}, [_PROBE_TOOL], None)
        except RequestError:
            return ""

    def _with_tools(
        self, messages: Sequence[Message], variables: Mapping[str, Any], tools: Sequence[Tool], id_length: int | None
    ) -> str:
        given = {**self.special_tokens, **variables, "tools": [_described(tool) for tool in tools] or None}
        return _render(self._source_for_tools, [_plain(message, id_length) for message in messages], given)


def _render(source: str | None, messages: list[dict[str, Any]], variables: Mapping[str, Any]) -> str:
    if not source:
        raise RequestError("the model has no chat template; use /v1/completions", "messages")
    given = {"tools": None, "documents": None, "add_generation_prompt": True, **variables}
    try:
        return _compile(source).render(given, messages=messages)
    except Exception as error:  # a template can raise anything
        raise RequestError(f"the model's chat template failed: {error}", "messages") from error


def _plain(message: Message, id_length: int | None = None) -> dict[str, Any]:
    def fitted(call_id: str) -> str:
        is_fitting = id_length in (None, len(call_id))
        return call_id if is_fitting else hashlib.sha256(call_id.encode()).hexdigest()[:id_length]

    role = "system" if message.role == "developer" else message.role
    calls = [{"id": fitted(call.id), "type": "function", "function": _called(call)} for call in message.tool_calls]
    optional = {"name": message.name, "reasoning_content": message.reasoning_content or message.reasoning}
    plain: dict[str, Any] = {"role": role, "content": "\n".join(part.text for part in message.content)}
    if message.tool_call_id is not None:
        plain["tool_call_id"] = fitted(message.tool_call_id)
    return plain | {name: value for name, value in {**optional, "tool_calls": calls}.items() if value}


def _called(call: ToolCall) -> dict[str, Any]:
    """Templates want the arguments parsed. Those of a call that was cut short stay text."""
    try:
        arguments = from_json(call.function.arguments or "{}")
    except ValueError:
        arguments = call.function.arguments
    return {"name": call.function.name, "arguments": arguments}


def _described(tool: Tool) -> dict[str, Any]:
    function = tool.function
    parameters = function.parameters or {"type": "object", "properties": {}}
    described = {"name": function.name, "description": function.description, "parameters": parameters}
    return {"type": "function", "function": described}


def _as_text(messages: Sequence[Message], tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """Writes calls as Qwen does. It adds no system message and no second user's turn, which some templates refuse."""
    written: list[dict[str, Any]] = []
    follows_result = False
    for given in messages:
        message = _plain(given)
        calls = [f"<tool_call>\n{_to_json(call['function'])}\n</tool_call>" for call in message.pop("tool_calls", ())]
        message["content"] = "\n".join(filter(None, [message["content"], *calls]))
        if is_result := message["role"] == "tool":
            message = {"role": "user", "content": f"The tool returned: {message['content']}"}
        if follows_result and message["role"] == "user":
            written[-1]["content"] += f"\n{message['content']}"
        else:
            written.append(message)
        follows_result = is_result
    if tools:
        guide = _TOOL_GUIDE.format(tools="\n".join(_to_json(_described(tool)["function"]) for tool in tools))
        written[0]["content"] = f"{guide}\n\n{written[0]['content']}"
    return written


class _GenerationBlock(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it just renders its content."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@functools.cache
def _compile(source: str) -> jinja2.Template:
    extensions = [loopcontrols, _GenerationBlock]
    sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    sandbox.filters["tojson"] = _to_json  # Jinja's own filter would escape HTML
    functions: dict[str, Callable[..., Any]] = {"raise_exception": _refuse, "strftime_now": time.strftime}
    return sandbox.from_string(source, globals=functions)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)
