"""The bodies of requests. A parameter that would change the reply is honoured or refused, never ignored.

Validation stops at the first fault, because a list of every fault in a large body can take hundreds of megabytes.
"""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import PydanticCustomError

from compile_backends.runtime.serving.errors import RequestError

# Hints for a provider's logging, billing and routing, and what OpenAI's client adds to a reply that it sends back.
_WITHOUT_EFFECT = {
    *("user", "metadata", "service_tier", "safety_identifier", "request_id", "include_obfuscation"),
    *("prompt_cache_key", "prompt_cache_retention", "index", "parsed", "parsed_arguments"),
}
# Features that we lack, each with the values that turn it off. Clients send those values by default.
_OFF_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("best_of", "repetition_penalty", "repeat_penalty", "length_penalty", "typical_p"), (1,)),
    **dict.fromkeys(("tools", "functions", "annotations", "stop_token_ids"), ([],)),
    **dict.fromkeys(("store", "use_beam_search", "include_stop_str_in_output", "continue_final_message"), (False,)),
    **dict.fromkeys(("skip_special_tokens", "add_generation_prompt", "cache_prompt"), (True,)),
    **dict.fromkeys(("min_tokens", "priority"), (0,)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    "parallel_tool_calls": (True, False),
    **dict.fromkeys(("suffix", "refusal"), ("",)),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
}
_MOST_STOPS = 16
_Item = TypeVar("_Item")
_List = Annotated[list[_Item], Field(fail_fast=True)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[int, Field(ge=1)]
_Alternatives = Annotated[int, Field(ge=0, le=20)]


class _Object(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_what_asks_for_nothing(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = {field.alias or name for name, field in cls.model_fields.items()}
        for name, value in given.items():
            if name not in fields and name not in _WITHOUT_EFFECT and value not in (None, *_OFF_VALUES.get(name, ())):
                raise PydanticCustomError("unsupported", "unsupported", {"name": name[:100]})
        return {name: value for name, value in given.items() if name in fields and value is not None}


class StreamOptions(_Object):
    include_usage: bool = False
    continuous_usage_stats: bool = False  # as in vLLM: every chunk has the usage so far


class Parameters(_Object):
    model: Annotated[str, Field(max_length=1024)] = ""  # the server has one model, and takes any name for it
    cache_salt: Annotated[str, Field(min_length=1, max_length=1024)] | None = None  # as in vLLM
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    n: _Count = 1
    stop: _List[Annotated[str, Field(max_length=1024)]] = []
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: _Share = 1
    min_p: _Share = 0
    top_k: Annotated[int, Field(ge=-1)] = 0  # 0 and -1 keep all tokens
    seed: int | None = None
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: Annotated[dict[int, Annotated[float, Field(ge=-100, le=100)]], Field(fail_fast=True)] = {}
    top_logprobs: _Alternatives = 0

    @field_validator("stop", mode="before")
    @classmethod
    def _list_the_stops(cls, given: Any) -> list[Any]:
        stops = [stop for stop in (given if isinstance(given, list) else [given]) if stop != ""]
        if len(stops) > _MOST_STOPS:
            raise PydanticCustomError("too_long", f"at most {_MOST_STOPS} strings are allowed, not {len(stops)}")
        return stops


class CompletionRequest(Parameters):
    prompt: _List[Annotated[str | _List[int], Field(union_mode="left_to_right")]]  # a single prompt is put in a list
    echo: bool = False
    logprobs: bool | _Alternatives = False

    @field_validator("prompt", mode="before")
    @classmethod
    def _list_the_prompts(cls, given: Any) -> Any:
        return given if isinstance(given, list) and given and isinstance(given[0], (str, list)) else [given]


class TextPart(_Object):
    type: Literal["text"]
    text: str


class CalledFunction(_Object):
    name: str
    arguments: str = ""


class ToolCall(_Object):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(_Object):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: _List[TextPart] = []
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: _List[ToolCall] = []
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _check_the_role(self) -> "Message":
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise PydanticCustomError("role", "a tool's message needs tool_call_id, and no other may have it")
        if self.tool_calls and self.role != "assistant":
            raise PydanticCustomError("role", "only an assistant's message may have tool_calls")
        return self

    @field_validator("content", mode="before")
    @classmethod
    def _list_the_parts(cls, given: Any) -> Any:
        return [{"type": "text", "text": given}] if isinstance(given, str) else given


class Function(_Object):
    name: Annotated[str, Field(pattern=r"^[a-zA-Z0-9_.-]{1,128}$")]
    description: str = ""
    parameters: dict[str, Any] | None = None
    strict: bool = False


class Tool(_Object):
    type: Literal["function"]
    function: Function


class JsonSchema(_Object):
    name: str = ""
    description: str = ""
    content: dict[str, Any] = Field(alias="schema")
    strict: bool = True


class ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _check_the_type(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise PydanticCustomError("type", "the type json_schema needs json_schema, and no other may have it")
        return self


class ChatRequest(Parameters):
    messages: Annotated[_List[Message], Field(min_length=1)]
    logprobs: bool = False
    chat_template_kwargs: dict[str, Any] = {}
    tools: _List[Tool] = []
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None


Body = TypeVar("Body", bound=Parameters)


def parse(kind: type[Body], body: bytes | bytearray) -> Body:
    try:
        return kind.model_validate_json(body)
    except ValidationError as invalid:
        error = invalid.errors(include_input=False)[-1]
    path = [str(part) for part in error["loc"]]
    if path[:1] == ["tool_choice"] and kind is ChatRequest:
        choices = '"auto", "none", "required" or {"type": "function", "function": {"name": ...}}'
        raise RequestError(f"tool_choice: give {choices}", "tool_choice")
    if error["type"] == "unsupported":
        name = ".".join([*path, error["ctx"]["name"]])
        raise RequestError(f"this server does not support {name}", name, code="unsupported_parameter")
    if path[:1] == ["prompt"]:
        raise RequestError("prompt: give a text, a list of token ids, or a list of either", "prompt")
    # The path of a union names its branch, which means nothing to the client.
    param = ".".join(path[:1] if path[:1] == ["logprobs"] else path) or None
    raise RequestError(f"{param or 'the body'}: {error['msg']}", param)
