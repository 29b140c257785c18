"""The model's chat template. It is someone else's code, so it runs in Jinja's sandbox."""

import functools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.schema import Message


class ChatTemplate:
    """Renders a conversation exactly as transformers does."""

    def __init__(self, folder: Path) -> None:
        settings_file, own_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        settings = json.loads(settings_file.read_bytes()) if settings_file.exists() else {}
        source = own_file.read_text(encoding="utf-8") if own_file.exists() else settings.get("chat_template")
        if isinstance(source, list):
            source = next((named["template"] for named in source if named["name"] == "default"), None)
        self._source: str | None = source
        tokens = {name: value for name, value in settings.items() if name.endswith("_token")}
        self.special_tokens = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in tokens.items()
            if isinstance(value, (str, dict))
        }

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        """`variables` are the request's `chat_template_kwargs`, such as Qwen3's `enable_thinking`."""
        if not self._source:
            raise RequestError("the model has no chat template; use /v1/completions", "messages")
        given = {"tools": None, "documents": None, "add_generation_prompt": True, **self.special_tokens, **variables}
        try:
            return _compile(self._source).render(given, messages=[_plain(message) for message in messages])
        except Exception as error:  # a template can raise anything
            raise RequestError(f"the model's chat template failed: {error}", "messages") from error


def _plain(message: Message) -> dict[str, str]:
    role = "system" if message.role == "developer" else message.role
    optional = {"name": message.name, "reasoning_content": message.reasoning_content or message.reasoning}
    content = "\n".join(part.text for part in message.content)
    return {"role": role, "content": content} | {name: value for name, value in optional.items() if value}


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
