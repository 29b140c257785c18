"""Writes a logged request in OpenAI's form, whichever API or data set it comes from.

Only known keys are copied. So nothing that names the user is kept, and no address that a server would fetch.
"""

import functools
import json
from collections.abc import Iterator
from typing import Any

from search_spaces.traffic import CONSTRAINTS
from tuner.traces.cells import as_object, is_empty, nested
from tuner.traces.columns import plain_name
from tuner.traces.messages import REASONING, role_of, text_of
from tuner.traces.rows import Feature, LoggedRequest

# Where APIs other than OpenAI's keep the settings of a request.
SETTINGS_KEYS = (
    *("generationConfig", "generation_config", "inferenceConfig", "options", "params", "sampling_params"),
    *("model_parameters", "additionalModelRequestFields", "extra_body"),
)
_NUMBER = (int, float)
# The settings that are sent on, with the types that each may have.
_SETTINGS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "typical_p"), _NUMBER),
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"), _NUMBER),
    **dict.fromkeys(("top_k", "seed", "top_logprobs"), (int,)),
    **dict.fromkeys(("parallel_tool_calls", "continue_final_message", "add_generation_prompt"), (bool,)),
    **dict.fromkeys(("reasoning_effort", "grammar", "guided_regex", "guided_grammar"), (str,)),
    **dict.fromkeys(("chat_template_kwargs", "structured_outputs", "guided_json", "json_schema"), (dict,)),
    "guided_choice": (list,),
    "logprobs": (bool, int),
    "stop": (str, list),
}
_SPELLINGS = {plain_name(name): name for name in _SETTINGS} | {"stopsequences": "stop"}
_KEYS_OF_A_FORMAT = {
    *("responseformat", "outputformat", "outputconfig", "text", "format"),
    *("responseschema", "responsejsonschema", "responsemimetype"),
}
_ROLES = {"developer": "system", "message": "user"} | dict.fromkeys(("function", "observation", "ipython"), "tool")
# A part of a message has one of these words in its type or, in Gemini's and Bedrock's forms, as a key.
_CALL_PARTS = {"tooluse", "functioncall", "toolcall"}
_RESULT_PARTS = {"toolresult", "functionresponse", "functioncalloutput", "toolcallresponse"}
_MEDIA_PARTS = {
    *("image", "imageurl", "inputimage", "imagefile", "images", "inlinedata", "filedata", "file", "inputfile"),
    *("document", "audio", "audiourl", "inputaudio", "video", "videourl"),
}
_PLAIN_MESSAGE = {"role", "content"}
_NO_PARAMETERS = {"type": "object", "properties": {}}


class Body:
    def __init__(self, logged: LoggedRequest) -> None:
        self.features = Feature.TEXT
        self._request = logged.request
        self._given = {plain_name(key): value for key, value in _settings_of(logged.request)}
        self._messages: list[dict[str, Any]] = []
        self._unanswered: list[str] = []  # the ids of the calls that have no result yet
        self._calls = 0
        self._fields = self._chat(logged) if logged.is_chat else {"prompt": logged.prompt}
        self._fields |= self._settings()
        if self._fields.keys() & CONSTRAINTS:
            self.features |= Feature.SCHEMA

    def as_json(self) -> str:
        text = json.dumps(self._fields, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="replace").decode()  # a log can hold half of a surrogate pair

    def _chat(self, logged: LoggedRequest) -> dict[str, Any]:
        if system := text_of(logged.request.get(logged.system_key)):
            self._messages.append({"role": "system", "content": system})
        for message in [{"content": logged.prompt}] if isinstance(logged.prompt, str) else logged.prompt:
            self._add_message(message, keeps_reasoning=logged.keeps_reasoning)
        chat: dict[str, Any] = {"messages": self._messages}
        if tools := list(self._tools(nested(logged.request.get(logged.tools_key)))):
            self.features |= Feature.TOOLS
            chat["tools"] = tools
            if choice := _tool_choice(self._given, [tool["function"]["name"] for tool in tools]):
                chat["tool_choice"] = choice
        return chat

    def _add_message(self, message: dict[str, Any], *, keeps_reasoning: bool) -> None:
        role = _ROLES.get(role := role_of(message), role)
        if message.keys() == _PLAIN_MESSAGE and message["role"] == role != "tool" and type(message["content"]) is str:
            self._messages.append(message)
            return
        texts, thoughts, calls = list[str](), list[str](), list[dict[str, Any]]()
        for kind, part in _parts(message):
            if kind in _CALL_PARTS:
                calls.append(self._call(part))
            elif kind in _RESULT_PARTS:
                self._add_result(part)
            elif kind in _MEDIA_PARTS:
                self.features |= Feature.MEDIA
            elif kind == "reasoning":
                thoughts += [text_of(part)] if keeps_reasoning else []
            else:
                texts.append(text_of(part))
        content = "\n".join(filter(None, texts))
        if role == "tool" and (texts or _has_content(message)):
            self._messages.append({"role": "tool", "tool_call_id": self._answered(message), "content": content})
        elif calls or any(thoughts):
            self._add_assistant(content, "".join(thoughts), calls)
        elif content or (role in ("user", "assistant") and not self._ends_with("tool")):
            name = {"name": message["name"]} if type(message.get("name")) is str else {}
            self._messages.append({"role": role, "content": content, **name})

    def _add_assistant(self, content: str, reasoning: str, calls: list[dict[str, Any]]) -> None:
        """The Responses API and ShareGPT have an item for each call, where a chat has one message for them all."""
        if content or not self._ends_with("assistant"):
            self._messages.append({"role": "assistant", "content": content})
        message = self._messages[-1] = dict(self._messages[-1])
        if reasoning:
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = [*message.get("tool_calls", ()), *calls]

    def _ends_with(self, role: str) -> bool:
        return bool(self._messages) and self._messages[-1]["role"] == role

    def _call(self, part: Any) -> dict[str, Any]:
        call = as_object(part)
        function = as_object(call.get("function") or call.get("value")) or call
        arguments = _first(function, "arguments", "input", "args", "parameters") or {}
        self._calls += 1
        # Mistral's templates demand ids of nine letters and digits.
        self._unanswered.append(str(_first(call, "call_id", "id", "toolUseId") or f"call{self._calls:05}"))
        written = {"name": str(function.get("name") or "tool"), "arguments": _as_text(arguments)}
        return {"id": self._unanswered[-1], "type": "function", "function": written}

    def _add_result(self, part: Any) -> None:
        result = as_object(part)
        content = _first(result, "content", "output", "response", "result")
        if isinstance(content, list) and any(_kind_of(each) in _MEDIA_PARTS for each in content):
            self.features |= Feature.MEDIA
            content = [each for each in content if _kind_of(each) not in _MEDIA_PARTS]
        text = _as_text(content) if isinstance(content, dict) else text_of(content)
        self._messages.append({"role": "tool", "tool_call_id": self._answered(result), "content": text})

    def _answered(self, result: dict[str, Any]) -> str:
        """Returns the id of the call that a result is for. Without an id, results come in the order of their calls."""
        named = _first(result, "tool_call_id", "tool_use_id", "call_id", "toolUseId")
        call = str(named or next(iter(self._unanswered), "call00000"))
        self._unanswered = [each for each in self._unanswered if each != call]
        return call

    def _tools(self, given: Any) -> Iterator[dict[str, Any]]:
        listed = given.get("tools") if isinstance(given, dict) else given  # Bedrock has them under `toolConfig`
        for tool in map(as_object, listed if isinstance(listed, list) else ()):
            declared = _first(tool, "functionDeclarations", "function_declarations")
            functions = declared if isinstance(declared, list) else [_first(tool, "function", "toolSpec") or tool]
            for function in map(as_object, functions):
                schema = as_object(
                    _first(function, "parameters", "input_schema", "inputSchema", "parametersJsonSchema")
                )
                if type(function.get("name")) is str and (schema or function.get("type", "function") == "function"):
                    written = {key: function[key] for key in ("name", "description", "strict") if function.get(key)}
                    written["parameters"] = self._schema(schema.get("json", schema)) or _NO_PARAMETERS
                    yield {"type": "function", "function": written}
                elif "cachePoint" not in tool:
                    self.features |= Feature.HOSTED_TOOLS

    def _settings(self) -> dict[str, Any]:
        settings = {}
        for spelling in filter(_SPELLINGS.__contains__, self._given):
            name, value = _SPELLINGS[spelling], self._given[spelling]
            types = _SETTINGS[name]
            if type(value) is str and type(parsed := nested(value)) in types:  # a cell of a CSV
                value = parsed
            if type(value) in types and value not in ("", [], {}) and not (type(value) is float and is_empty(value)):
                settings[name] = value if name == "chat_template_kwargs" else self._schema(value)
        if self._given.keys() & _KEYS_OF_A_FORMAT and (response_format := _response_format(self._given)):
            settings["response_format"] = self._schema(response_format)
        if self._given.get("logitbias"):
            self.features |= Feature.LOGIT_BIAS
        return settings

    def _schema(self, schema: Any) -> Any:
        """Leaves out references to other documents, and writes Gemini's types in lower case."""
        if isinstance(schema, list):
            return list(map(self._schema, schema))
        if not isinstance(schema, dict):
            return schema
        written = {}
        for key, value in schema.items():
            if key in ("$ref", "$dynamicRef") and type(value) is str and not value.startswith("#"):
                self.features |= Feature.REMOTE_SCHEMA
            elif key == "type" and type(value) is str:
                written[key] = value.lower()
            elif key in ("const", "enum", "default", "examples") and not isinstance(value, dict):
                written[key] = value
            elif key not in ("$schema", "$id") or type(value) is not str:
                written[key] = self._schema(value)
        return written


def features_of(logged: LoggedRequest) -> Feature:
    """Every request of a trace is asked, so a message of only a role and a text is not converted."""
    messages = () if isinstance(logged.prompt, str) else logged.prompt
    others = [each for each in messages if len(each) > 2 or type(each.get("content") or each.get("value")) is not str]
    if others or logged.tools_key or _may_have_features(tuple(logged.request)):
        return Body(logged._replace(prompt=others)).features
    return Feature.TEXT


@functools.lru_cache(maxsize=256)
def _may_have_features(keys: tuple[str, ...]) -> bool:
    telling = {*_KEYS_OF_A_FORMAT, *CONSTRAINTS, *SETTINGS_KEYS, "logit_bias"}
    return not set(map(plain_name, telling)).isdisjoint(map(plain_name, keys))


def is_chat(body: str | None) -> bool:
    return (body or "").startswith('{"messages":')


def _settings_of(request: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key in filter(request.__contains__, SETTINGS_KEYS):
        yield from as_object(request[key]).items()
    yield from request.items()


def _parts(message: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields all that a message holds, each with its kind."""
    kind = plain_name(str(message.get("type") or message.get("from") or message.get("role") or ""))
    if kind in _CALL_PARTS | _RESULT_PARTS | {"reasoning"}:  # an item of the Responses API, or a turn of ShareGPT
        inside = nested(_first(message, "value", "content")) if kind in _CALL_PARTS else None
        yield from ((kind, each) for each in (inside if isinstance(inside, list) else [inside or message]))
        return
    if reasoning := _first(message, *REASONING):
        yield "reasoning", reasoning
    content = _first(message, "content", "value", "text", "parts", "refusal")
    for part in content if isinstance(content, list) else filter(None, [content]):
        kind = _kind_of(part)
        is_wrapped = kind in _CALL_PARTS | _RESULT_PARTS and "type" not in part
        yield kind, next(value for key, value in part.items() if plain_name(key) == kind) if is_wrapped else part
    calls = nested(_first(message, "tool_calls", "function_call"))
    yield from (("toolcall", call) for call in (calls if isinstance(calls, list) else filter(None, [calls])))
    if _first(message, "images", "audio"):  # Ollama's, and OpenAI's spoken replies
        yield "image", None


def _kind_of(part: Any) -> str:
    if not isinstance(part, dict):
        return "text"
    if part.get("type") in REASONING or part.get("thought") or "reasoningContent" in part:
        return "reasoning"
    names = [str(part["type"])] if "type" in part else [key for key, value in part.items() if value]
    return next((kind for kind in map(plain_name, names) if kind in _CALL_PARTS | _RESULT_PARTS | _MEDIA_PARTS), "text")


def _has_content(message: dict[str, Any]) -> bool:
    return isinstance(message.get("content"), str) or "tool_call_id" in message


def _tool_choice(given: dict[str, Any], names: list[str]) -> str | dict[str, Any] | None:
    config = as_object(given.get("toolconfig"))
    choice = _first(given, "toolchoice", "functioncall")
    choice = choice or _first(config, "toolChoice", "functionCallingConfig", "function_calling_config")
    fields = as_object(choice)
    name = as_object(_first(fields, "function", "tool") or fields).get("name")
    if isinstance(allowed := _first(fields, "allowedFunctionNames", "allowed_function_names"), list):
        name = allowed[0] if len(allowed) == 1 else None
    if name in names:
        return {"type": "function", "function": {"name": name}}
    mode = str(_first(fields, "mode", "type") or next(iter(fields), choice or "")).lower()
    return {"any": "required", "required": "required", "auto": "auto", "none": "none"}.get(mode)


def _response_format(given: dict[str, Any]) -> dict[str, Any] | None:
    inside = (as_object(given.get(key)).get("format") for key in ("text", "outputconfig"))
    form = as_object(_first(given, "responseformat", "outputformat") or next(filter(None, inside), None))
    described = as_object(form.get("json_schema")) or form
    schema = described.get("schema") or _first(given, "responsejsonschema", "responseschema", "format")
    if schema := as_object(schema):
        named = {key: described[key] for key in ("name", "description", "strict") if described.get(key)}
        return {"type": "json_schema", "json_schema": {"name": "reply", **named, "schema": schema}}
    is_json = given.get("responsemimetype") == "application/json" or given.get("format") == "json"
    return {"type": "json_object"} if is_json or form.get("type") == "json_object" else None


def _first(content: dict[str, Any], *keys: str) -> Any:
    return next(filter(None, map(content.get, keys)), None)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
