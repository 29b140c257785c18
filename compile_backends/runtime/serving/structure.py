"""A reply that may hold tool calls or must be JSON: its grammar, and how its text splits into pieces."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

THOUGHT_START, THOUGHT_END = "<think>", "</think>"
_WHITESPACE = " \t\r\n"
_JSON_WHITESPACE = r"[ \t\r\n]{1,40}"  # without a bound, a model that is told nothing of JSON writes only newlines


@dataclass(frozen=True)
class CallFormat:
    """How a family of models writes calls: marker, opening, name, `before_arguments`, a JSON object, and closing."""

    marker: str
    openings: tuple[str, ...]  # the alternatives
    before_arguments: str
    closing: str
    between: str | None  # from one call's arguments to the next one's name; None if a turn has only one call
    is_marker_optional: bool = False  # at the start of a reply
    id_length: int | None = None  # the template accepts only ids of this length


TAGGED = CallFormat(
    marker="<tool_call>",
    openings=('\n{"name": "',),
    before_arguments='", "arguments": ',
    closing="}\n</tool_call>",
    between='}\n</tool_call>\n<tool_call>\n{"name": "',
)
CALL_FORMATS = {
    "Qwen and Hermes": TAGGED,
    "Llama 3": CallFormat(
        marker="<|python_tag|>",
        openings=('{"name": "', '{"type": "function", "name": "'),
        before_arguments='", "parameters": ',
        closing="}",
        between=None,
        is_marker_optional=True,
    ),
    "Mistral until 2024": CallFormat(
        marker="[TOOL_CALLS]",
        openings=('[{"name": "', ' [{"name": "'),
        before_arguments='", "arguments": ',
        closing="}]",
        between='}, {"name": "',
        id_length=9,
    ),
    "Mistral since 2025": CallFormat(
        marker="[TOOL_CALLS]",
        openings=("",),
        before_arguments="[ARGS]",
        closing="",
        between="[TOOL_CALLS]",
        id_length=9,
    ),
}


def is_markup(special_token: str) -> bool:
    """A structured reply has these special tokens in its text, and no others."""
    return special_token in (THOUGHT_START, THOUGHT_END) or any(
        special_token in (known.marker, known.before_arguments) or known.closing.endswith(f"\n{special_token}")
        for known in CALL_FORMATS.values()
    )


class Schema(NamedTuple):
    param: str  # where the request has it
    content: Mapping[str, Any]
    is_strict: bool  # a keyword that cannot be enforced is then refused, and otherwise left to the model


@dataclass(frozen=True)
class Calls:
    """The calls that a reply may make."""

    format: CallFormat
    marker_token: int | None  # if the marker is a single token
    functions: Mapping[str, Schema]
    is_required: bool
    is_parallel: bool


class Structure:
    """A reply is perhaps a thought, then text or JSON, then perhaps calls. JSON and calls exclude each other."""

    def __init__(
        self, answer: Schema | None, calls: Calls | None, thought: Literal["none", "optional", "open"]
    ) -> None:
        self.thought = thought  # it is open if the prompt has begun it
        self.format = calls.format if calls else None
        self.has_text = not answer and not (calls and calls.is_required)
        self.bare_starts = _bare_starts(calls) if calls and not answer else []
        functions = list(calls.functions.values()) if calls else []
        schemas = [*functions, answer] if answer else functions
        self._sources = [schema.param for schema in schemas]
        rules = [f"json_{number}: %json {_with_options(schema)}" for number, schema in enumerate(schemas)]
        endings = ["TEXT"] if self.has_text else [f"SPACE? json_{len(functions)}"] if answer else []
        if calls:
            endings.append("calls")
            rules += self._call_rules(calls)
        before = {"none": "", "optional": "(thought_start thought)?", "open": "thought"}[thought]
        self.grammar = "\n".join(
            [
                *rules,
                f"start: {before} ({' | '.join(endings)})",
                f"thought_start[lazy]: SPACE? {_literal(THOUGHT_START)}",
                f"thought[lazy]: TEXT {_literal(THOUGHT_END)}",
                "TEXT: /(?s:.*)/",
                rf"SPACE: /[ \t\r\n]{'+' if self.has_text else '{1,4}'}/",
                '%llguidance {"no_forcing": true}',  # the model chooses its own tokens, also for fixed text
            ]
        )

    def source_of(self, line: int | None) -> str:
        """Returns the parameter that this line of the grammar came from. The schemas are its first lines."""
        if line and line <= len(self._sources):
            return self._sources[line - 1]
        return self._sources[0] if len(self._sources) == 1 else "tools"

    def _call_rules(self, calls: Calls) -> Iterator[str]:
        """A lazy rule wins as soon as it matches, which is how a marker ends free text."""
        form, starts = calls.format, len(self.bare_starts)
        if self.has_text:
            yield f"marker[lazy]: TEXT {_literal(form.marker)}"
        elif calls.marker_token is None:
            yield f"marker[lazy]: SPACE? {_literal(form.marker)}"
        else:  # a model that would rather not call might otherwise spell the marker with ordinary tokens
            yield f"marker: SPACE? <[{calls.marker_token}]>"
        named = (f"{_literal(name + form.before_arguments)} json_{n}" for n, name in enumerate(calls.functions))
        yield f"call: {' | '.join(named)}"
        firsts = [f"marker {_literal(opening)} call" for opening in form.openings]
        for number in range(starts):
            yield f"bare_{number}[lazy]: SPACE? {_literal(self.bare_starts[number])}"
            firsts.append(f"bare_{number} json_{number % len(calls.functions)}")
        more = f"({_literal(form.between)} call)*" if form.between and calls.is_parallel else ""
        yield f"calls: ({' | '.join(firsts)}) {more} {_literal(form.closing)}"


def _bare_starts(calls: Calls) -> list[str]:
    """Without a marker, only a tool's name tells a call from other JSON."""
    form = calls.format
    openings = form.openings if form.is_marker_optional else ()
    return [opening + name + form.before_arguments for opening in openings for name in calls.functions]


def _with_options(schema: Schema) -> str:
    options = {"whitespace_pattern": _JSON_WHITESPACE, "lenient": not schema.is_strict}
    return json.dumps({**schema.content, "x-guidance": options}, separators=(",", ":"))


def _literal(text: str) -> str:
    return json.dumps(text) if text else ""


class Piece(NamedTuple):
    """A `name` is always whole, and begins a call."""

    field: Literal["reasoning_content", "content", "name", "arguments"]
    text: str


class Splitter:
    """Splits a reply as its text arrives. The grammar has made sure of its form, so nothing is checked here.

    Each state is a method, which takes what it can from the held text.
    """

    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self._may_think = structure.thought == "optional"
        self._state: Callable[[], Piece | None] = self._thought if structure.thought == "open" else self._start
        self._held = ""
        self._is_last = False
        self._depth = 0  # of the brackets in the arguments
        self._is_quoted = self._is_escaped = False
        self.has_called = False

    @property
    def is_after_call(self) -> bool:
        return self.has_called and self._state == self._name

    def add(self, text: str, *, last: bool) -> list[Piece]:
        self._held += text
        self._is_last = last
        pieces, state = [], None
        while state != self._state:
            state = self._state
            if (piece := state()) and piece.text:
                pieces.append(piece)
        return pieces

    def _start(self) -> None:
        structure = self._structure
        self._held = self._held.lstrip(_WHITESPACE)
        calls = (structure.format.marker, *structure.bare_starts) if structure.format else ()
        starts = (*calls, THOUGHT_START) if self._may_think else calls
        if self._may_think and self._held.startswith(THOUGHT_START):
            self._held = self._held.removeprefix(THOUGHT_START)
            self._may_think = False
            self._state = self._thought
        elif self._held.startswith(calls):
            self._state = self._name
        elif self._is_last or (self._held and not any(start.startswith(self._held) for start in starts)):
            self._state = self._content

    def _thought(self) -> Piece:
        return Piece("reasoning_content", self._take_until(THOUGHT_END, then=self._start))

    def _content(self) -> Piece:
        if self._structure.format and self._structure.has_text:
            return Piece("content", self._take_until(self._structure.format.marker, then=self._name))
        return Piece("content", self._take(len(self._held)))

    def _name(self) -> Piece | None:
        assert self._structure.format
        if not (found := re.search(rf"([\w.-]+){re.escape(self._structure.format.before_arguments)}", self._held)):
            return None
        self._take(found.end())
        self.has_called = True
        self._state = self._arguments
        return Piece("name", found[1])

    def _arguments(self) -> Piece:
        for position, character in enumerate(self._held):
            if self._is_escaped:
                self._is_escaped = False
            elif character == '"':
                self._is_quoted = not self._is_quoted
            elif self._is_quoted:
                self._is_escaped = character == "\\"
            elif character == "{":
                self._depth += 1
            elif character == "}":
                self._depth -= 1
                if not self._depth:
                    self._state = self._name
                    return Piece("arguments", self._take(position + 1))
        return Piece("arguments", self._take(len(self._held)))

    def _take_until(self, tag: str, then: Callable[[], Piece | None]) -> str:
        """Takes the text before the tag, and holds back what may turn out to begin it."""
        if tag in self._held:
            text, _, self._held = self._held.partition(tag)
            self._state = then
            return text
        begun = next((n for n in reversed(range(len(tag))) if self._held.endswith(tag[:n])), 0)
        return self._take(len(self._held) - (0 if self._is_last else begun))

    def _take(self, length: int) -> str:
        text, self._held = self._held[:length], self._held[length:]
        return text
