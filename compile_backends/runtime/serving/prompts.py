"""Turns a request into the completions that it asks for, or refuses it."""

import functools
import math
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tokenizers import Tokenizer

from compile_backends.runtime.serving.chat import ChatTemplate
from compile_backends.runtime.serving.completion import Completion
from compile_backends.runtime.serving.errors import RequestError, too_long
from compile_backends.runtime.serving.grammar import ConstrainedSampler, Grammars
from compile_backends.runtime.serving.logprobs import Logprobs, LogprobSampler
from compile_backends.runtime.serving.sampling import sampler_for
from compile_backends.runtime.serving.schema import ChatRequest, CompletionRequest, Parameters, ResponseFormat, Tool
from compile_backends.runtime.serving.structure import (
    CALL_FORMATS,
    THOUGHT_END,
    THOUGHT_START,
    Calls,
    Schema,
    Structure,
)
from compile_backends.runtime.serving.text import Transcriber, encode, has_more_tokens_than

_DEFAULT_MAX_TOKENS = 16  # OpenAI's default for /v1/completions
_MOST_CHARACTERS_PER_TOKEN = 32  # on average over a prompt
_PLANNED_BYTES_PER_TOKEN = 16  # of text; tokenizing takes about a hundred times as much memory
_SPARE_BODY_BYTES = 256 << 10  # beyond the longest prompt, for parameters, escapes and lists of prompts


@dataclass(frozen=True)
class PromptLimits:
    longest_sequence: int  # the tokens that the engine's KV cache can hold for one sequence
    completions: int  # how many can run or wait at once


class Prompts:
    def __init__(
        self, tokenizer: Tokenizer, template: ChatTemplate, serving: Mapping[str, Any], limits: PromptLimits
    ) -> None:
        self.tokenizer, self._template, self._limits = tokenizer, template, limits
        self._model_context: int = max(serving["max_positions"], serving["max_context"])
        self.context = min(self._model_context, limits.longest_sequence)
        self._most_characters = self.context * _MOST_CHARACTERS_PER_TOKEN
        # On a CPU, the memory plan has room for the text of this many tokens, however many the KV cache holds.
        planned: int | None = serving.get("planned_context")
        self.planned_context = min(self.context, planned or self.context)
        self._most_bytes = planned * _PLANNED_BYTES_PER_TOKEN if planned else math.inf
        self.largest_body = int(min(self._most_characters, self._most_bytes)) + _SPARE_BODY_BYTES
        self._vocabulary, self._stop_tokens = serving["vocabulary"], set(serving["stop_tokens"])
        # Some models name the token that ends a turn only in their tokenizer's settings.
        end_of_turn = tokenizer.token_to_id(template.special_tokens.get("eos_token", ""))
        self._chat_stop_tokens = self._stop_tokens | (set() if end_of_turn is None else {end_of_turn})
        self.grammars = Grammars(
            tokenizer, self._vocabulary, self._chat_stop_tokens, serving["batch_size"], is_planned=bool(planned)
        )

    def for_text(self, asked: CompletionRequest) -> list[Completion]:
        prompts, asked.prompt = asked.prompt, []  # the request lives as long as its reply, and need not hold them
        self._check(asked, len(prompts))
        alternatives = None if asked.logprobs is False else max(int(asked.logprobs), asked.top_logprobs)
        if asked.echo and alternatives is not None:
            message = "this server does not score prompts, so it does not support logprobs together with echo"
            raise RequestError(message, "echo", code="unsupported_parameter")
        completions: list[Completion] = []
        echoed = 0
        for prompt in prompts:
            tokens = self._encode(prompt, "prompt", special=True) if isinstance(prompt, str) else prompt
            length = self._length(asked, tokens, "prompt", default=_DEFAULT_MAX_TOKENS)
            echo = "" if not asked.echo else prompt if isinstance(prompt, str) else self.tokenizer.decode(tokens)
            echoed += len(echo)
            if echoed > self.largest_body:  # token ids are much shorter than their text
                message = f"the prompts to echo have over {self.largest_body} characters"
                raise RequestError(message, "echo", code="request_too_large")
            completions += self._choices(asked, tokens, length, alternatives, echo)
        return completions

    def for_chat(self, asked: ChatRequest) -> list[Completion]:
        messages, asked.messages = asked.messages, []
        variables, asked.chat_template_kwargs = asked.chat_template_kwargs, {}
        tools, asked.tools = [] if asked.tool_choice == "none" else asked.tools, []
        answer, asked.response_format = _answer_schema(asked.response_format), None
        self._check(asked, 1)
        if asked.top_logprobs and not asked.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true", "top_logprobs")
        calls = self._calls(asked, tools)
        text = self._template.render(messages, variables, tools)
        tokens = self._encode(text, "messages", special=False)
        length = self._length(asked, tokens, "messages", default=self.context)
        structure = self._structure(asked, text, answer, calls) if answer or calls else None
        return self._choices(asked, tokens, length, asked.top_logprobs if asked.logprobs else None, structure=structure)

    def _calls(self, asked: ChatRequest, tools: Sequence[Tool]) -> Calls | None:
        functions = {tool.function.name: _arguments_schema(tool, number) for number, tool in enumerate(tools)}
        if len(functions) < len(tools):
            raise RequestError("tools: two have the same name", "tools")
        choice, is_parallel = asked.tool_choice, asked.parallel_tool_calls
        if isinstance(choice, Tool):
            if (name := choice.function.name) not in functions:
                raise RequestError(f"tool_choice: {name} is not among the tools", "tool_choice")
            functions = {name: functions[name]}
            choice = asked.tool_choice = "required"
            is_parallel = False
        if not tools:
            if choice == "required":
                raise RequestError("tool_choice: a call is required, and there are no tools", "tool_choice")
            return None
        if not (form := self._template.call_format):
            message = f"this server reads tool calls in the formats of {', '.join(CALL_FORMATS)}; the model has another"
            raise RequestError(message, "tools", code="unsupported_parameter")
        return Calls(form, self.tokenizer.token_to_id(form.marker), functions, choice == "required", is_parallel)

    def _structure(self, asked: ChatRequest, prompt: str, answer: Schema | None, calls: Calls | None) -> Structure:
        if asked.ignore_eos:
            raise RequestError("ignore_eos cannot be combined with tools or response_format", "ignore_eos")
        if not self._chat_stop_tokens:
            raise RequestError("tools and response_format need a model that names its end-of-text token")
        if answer and calls and calls.format.is_marker_optional and not calls.is_required:
            message = "this model's tool calls are bare JSON, so with response_format, tool_choice cannot be auto"
            raise RequestError(message, "tool_choice")
        ending = prompt.rstrip()
        thought: Literal["none", "optional", "open"] = "none"
        if self._template.may_think and not ending.endswith(THOUGHT_END):
            thought = "open" if ending.endswith(THOUGHT_START) else "optional"
        return Structure(None if calls and calls.is_required else answer, calls, thought)

    def _check(self, asked: Parameters, prompts: int) -> None:
        if (count := prompts * asked.n) > (most := self._limits.completions):
            raise RequestError(f"the request asks for {count} completions, and the server holds {most}", "n")
        self._check_tokens(asked.logit_bias, "logit_bias")

    def _check_tokens(self, tokens: Iterable[int], param: str) -> None:
        if (unknown := next((token for token in tokens if not 0 <= token < self._vocabulary), None)) is not None:
            raise RequestError(f"token {unknown} is not among the model's {self._vocabulary}", param)

    def _encode(self, text: str, param: str, *, special: bool) -> list[int]:
        if len(text) > self._most_characters or has_more_tokens_than(self.tokenizer, text, self.context):
            raise too_long(f"a prompt of {len(text)} characters exceeds the context of {self.context} tokens", param)
        if len(text.encode()) > self._most_bytes:
            raise too_long(f"this server's memory is planned for prompts of up to {self._most_bytes} bytes", param)
        return encode(self.tokenizer, text, special=special)

    def _length(self, asked: Parameters, tokens: Sequence[int], param: str, default: int) -> int:
        """Returns the most tokens to generate after this prompt.

        `max_tokens` is only a ceiling, and clients set it generously. So one that the model allows is served even if
        the KV cache is smaller, and the reply ends for its length if the cache fills. With `ignore_eos` it is exact.
        """
        if not tokens:
            raise RequestError("the prompt is empty", param)
        self._check_tokens(tokens, param)
        wanted = asked.max_completion_tokens or asked.max_tokens
        needed = f"{len(tokens)} tokens of prompt and {wanted or 'at least 1'} of completion"
        if len(tokens) + (wanted or 1) > self._model_context:
            raise too_long(f"{needed} exceed the model's context of {self._model_context}", param)
        if len(tokens) + (wanted if wanted and asked.ignore_eos else 1) > self.context:
            raise too_long(f"{needed} exceed the {self.context} tokens that this server's KV cache holds", param)
        return min(wanted or default, self.context - len(tokens))

    def _choices(
        self,
        asked: Parameters,
        tokens: Sequence[int],
        length: int,
        alternatives: int | None,
        echo: str = "",
        structure: Structure | None = None,
    ) -> list[Completion]:
        """`alternatives` is the number of likeliest tokens to report, or None if the request wants no logprobs."""
        chat, prompt, choices = isinstance(asked, ChatRequest), array("i", tokens), []  # an array is a ninth of a list
        ends: Collection[int] = () if asked.ignore_eos else self._chat_stop_tokens if chat else self._stop_tokens
        new_transcriber = functools.partial(
            Transcriber, self.tokenizer, () if chat else prompt, asked.stop, special=bool(structure)
        )
        for choice in range(asked.n):
            completion = Completion(prompt, length, new_transcriber, ends, structure=structure, echo=echo)
            completion.stop_finder = new_transcriber() if asked.stop else None
            completion.sampler = sampler_for(asked, choice)
            if structure:
                completion.sampler = ConstrainedSampler(self.grammars, completion)
            if alternatives is not None:
                completion.scores = Logprobs(min(alternatives, self._vocabulary))
                completion.sampler = LogprobSampler(completion.sampler, completion.scores)
            choices.append(completion)
        return choices


def _answer_schema(asked: ResponseFormat | None) -> Schema | None:
    if asked and asked.json_schema:
        return Schema("response_format.json_schema.schema", asked.json_schema.content, asked.json_schema.strict)
    return Schema("response_format", {"type": "object"}, True) if asked and asked.type == "json_object" else None


def _arguments_schema(tool: Tool, number: int) -> Schema:
    param = f"tools.{number}.function.parameters"
    content = {"type": "object"} | (tool.function.parameters or {"additionalProperties": False})
    if content["type"] != "object":
        raise RequestError(f"{param}: the type must be object", param, code="invalid_schema")
    return Schema(param, content, tool.function.strict)
