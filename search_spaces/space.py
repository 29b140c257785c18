"""The configs that a study may try, and the rules that narrow them."""

import ast
import itertools
import math
import operator
import random
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simpleeval import EvalWithCompoundTypes

from search_spaces.errors import InputError, hint
from search_spaces.knobs import Config, Knob, KnobValue, format_name

_MAX_LENGTH, _MAX_BITS = 1000, 256
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs}
_LOOKUP = "value"  # value("--some-flag"), for names that are not identifiers
_CONSTANTS = {"true": True, "false": False, "null": None}
_SYNTAX = (
    *(ast.Expression, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.Name, ast.Constant, ast.List, ast.Tuple, ast.Load, ast.boolop, ast.cmpop, ast.Not, ast.USub, ast.UAdd),
)
_WORDS = (*_FUNCTIONS, _LOOKUP, *_CONSTANTS, "and", "or", "not", "in", "is", "if", "else")
_TEXT_OR_WORD = re.compile(r"""'[^']*'|"[^"]*"|\w+""")

_VALUES_TRIED = 8


def _on_numbers(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(left: Any, right: Any) -> Any:
        if not isinstance(left, int | float) or not isinstance(right, int | float):
            raise TypeError(f"cannot do arithmetic on {left!r} and {right!r}")
        if max(abs(left), abs(right)) > 2**_MAX_BITS or (operation is operator.pow and abs(right) > _MAX_BITS):
            raise OverflowError("the numbers are too large")
        return operation(left, right)

    return checked


_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


class Rule:
    """A condition on a config, made of arithmetic and comparisons. It cannot run Python code or take long."""

    def __init__(self, text: str, names: Collection[str], knobs: Sequence[Knob] = ()) -> None:
        """Raises ValueError for a rule that is malformed, uses other names, or gives a knob a value that it lacks."""
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"a rule may have at most {_MAX_LENGTH} characters")
        aliases = {alias: knob.name for knob in knobs for alias in knob.aliases}
        try:
            tree = ast.parse(_in_our_spelling(text.strip(), names, aliases), mode="eval")
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f"{text!r} is not an expression; write ==, !=, <=, >=, and, or, not") from error
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if node not in called:
                _check(node, names)
            if isinstance(node, ast.Compare):
                _respell_values(node, {knob.name: knob for knob in knobs if knob.choices})
        self.text, self._tree = text, tree.body
        self._evaluator = EvalWithCompoundTypes()
        self._evaluator.operators |= {kind: _on_numbers(operation) for kind, operation in _ARITHMETIC.items()}
        self._evaluator.operators |= {ast.Is: operator.eq, ast.IsNot: operator.ne}

    def holds(self, config: Config) -> bool:
        self._evaluator.names = {**_CONSTANTS, **config}
        self._evaluator.functions = {**_FUNCTIONS, _LOOKUP: config.get}
        try:
            return bool(self._evaluator.eval(self.text, previously_parsed=self._tree))
        except ZeroDivisionError:
            return False
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"the rule {self.text!r} cannot be evaluated: {error}") from error


def _in_our_spelling(text: str, names: Collection[str], aliases: Mapping[str, str]) -> str:
    known = {**aliases, "none": "null"} | {word.lower(): word for word in (*_WORDS, *names) if word.isidentifier()}
    return _TEXT_OR_WORD.sub(lambda word: word[0] if word[0] in names else known.get(word[0].lower(), word[0]), text)


def _respell_values(comparison: ast.Compare, knobs: Mapping[str, Knob]) -> None:
    """Rewrites values in the knob's own spelling. Otherwise `dtype == "float16"` would silently never be true."""
    sides = [comparison.left, *comparison.comparators]
    for sign, left, right in zip(comparison.ops, sides, sides[1:], strict=False):
        if isinstance(sign, ast.In | ast.NotIn) and not isinstance(right, ast.List | ast.Tuple):
            continue  # `"fp" in dtype` looks for a substring, which need not be a value
        for name, other in ((left, right), (right, left)):
            if isinstance(name, ast.Name) and (knob := knobs.get(name.id)):
                for value in other.elts if isinstance(other, ast.List | ast.Tuple) else [other]:
                    if isinstance(value, ast.Constant) and isinstance(value.value, str):
                        value.value = _choice(knob, value.value)


def _choice(knob: Knob, text: str) -> Any:
    try:
        return knob.parse(text)
    except ValueError:
        if name := format_name(text):  # this device lacks the format, but the file may be used for others too
            return name
        raise


def _check(node: ast.AST, names: Collection[str]) -> None:
    functions = [*_FUNCTIONS, _LOOKUP]
    if not isinstance(node, (*_SYNTAX, *_ARITHMETIC)):
        raise ValueError(f"a rule may only compare and calculate, not use {type(node).__name__}")
    if isinstance(node, ast.Call):
        if (function := ast.unparse(node.func)) not in functions:
            raise ValueError(f"a rule may only call {', '.join(functions)}")
        name = node.args[0].value if node.args and isinstance(node.args[0], ast.Constant) else None
        if function == _LOOKUP and name not in names:
            raise ValueError(f"{_LOOKUP}() takes a name in quotes; {hint(str(name), names)}")
    if isinstance(node, ast.Name) and node.id not in (*names, *_CONSTANTS):
        raise ValueError(f"unknown knob {node.id!r} (text needs quotes); {hint(node.id, names)}")


@dataclass(frozen=True)
class Space:
    knobs: Sequence[Knob]
    dimensions: Mapping[str, Sequence[KnobValue]]  # the values of each knob, flag or variable that the study sets
    rules: Sequence[Rule] = ()

    @property
    def size(self) -> int:
        """The number of combinations, including those that break a rule or differ only in inactive knobs."""
        return math.prod(len(values) for values in self.dimensions.values())

    @property
    def varying(self) -> list[str]:
        return [name for name, values in self.dimensions.items() if len(values) > 1]

    def complete(self, chosen: Config) -> Config:
        """Adds the defaults of the other knobs. Choices that differ only in inactive knobs give the same config."""
        config: dict[str, KnobValue] = {}
        for knob in self.knobs:
            is_set = knob.name in chosen and knob.active(config)
            config[knob.name] = chosen[knob.name] if is_set else knob.default_in({**chosen, **config})
        return config | {name: value for name, value in chosen.items() if name not in config}

    def broken_rule(self, config: Config) -> str | None:
        return next((rule.text for rule in self.rules if not rule.holds(config)), None)

    def choices(self) -> Iterator[Config]:
        """Yields every combination of values, one at a time."""
        for values in itertools.product(*self.dimensions.values()):
            yield dict(zip(self.dimensions, values, strict=True))

    def random_choice(self, generator: random.Random) -> Config:
        return {name: generator.choice(values) for name, values in self.dimensions.items()}

    def choice_like(self, config: Config) -> Config:
        """Returns the config's values, with each that the space lacks replaced by the space's first value."""
        given = {name: config.get(name) for name in self.dimensions}
        return {name: given[name] if given[name] in values else values[0] for name, values in self.dimensions.items()}

    def descend(self, choice: Config, cost: Callable[[Config], float]) -> Config:
        """Changes one knob at a time for as long as that lowers the cost, and returns the choice that it reaches."""
        while True:
            start = choice
            for name in self.varying:
                values = self.dimensions[name]
                some = [*values[:: max(1, len(values) // _VALUES_TRIED)], values[-1]]
                choice = min([choice, *({**choice, name: value} for value in some)], key=cost)
            if choice is start:
                return choice
