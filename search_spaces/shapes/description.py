"""Reads the descriptions in `families/`, and works out a model's parts from one of them and a config.

`families/terms.yaml` explains the notation. Only those files are evaluated as expressions, never a model's config.

A new family is an entry there. `python -m benchmarks.memory.architectures --vary MODEL_TYPE` checks it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from types import CodeType
from typing import Any

import yaml

from search_spaces.arithmetic import round_up
from search_spaces.shapes.fields import Fields
from search_spaces.shapes.shape import KVCache, Role, State, WeightTensor

Terms = Mapping[str, Any]


@dataclass(frozen=True)
class Width:
    """The width of an MLP that a token passes through, which sets the size of its activations."""

    size: int


Part = WeightTensor | KVCache | State | Width


@functools.cache
def _load(name: str) -> dict[str, Any]:
    text = resources.files(__package__).joinpath("families", f"{name}.yaml").read_text()
    return dict(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def families() -> dict[str, Terms]:
    """By `model_type`, the terms in which a family differs from the defaults or from the family that it is `like`."""
    return _load("dense") | _load("experts") | _load("hybrids")


def refusals() -> dict[str, str]:
    """By `model_type`, why a model that transformers knows is not sized."""
    return {family: reason for reason, names in _load("refused").items() for family in names}


def terms_of(family: str) -> Terms:
    own = families()[family]
    return {**(terms_of(own["like"]) if "like" in own else _load("terms")), **own}


def _matrix(role: Role, rows: int, columns: int, bias: object = False, copies: int = 1, active: int = 0) -> list[Part]:
    tensors = [(role, columns), (Role.SMALL, 1 if bias else 0)]
    return [
        WeightTensor(kind, rows, width, copies, active_copies=min(active, copies) or None) for kind, width in tensors
    ]


_FUNCTIONS: dict[str, Any] = {
    **{role.name.lower(): functools.partial(_matrix, role) for role in Role},
    **{function.__name__: function for function in (bool, int, len, max, round_up)},
    "vector": lambda size: WeightTensor(Role.SMALL, size),
    "cache": KVCache,
    "state": State,
    "passes": Width,
}


@functools.cache
def _compiled(expression: str) -> CodeType:
    return compile(expression, expression, "eval")


class TermScope:
    """Gives a name its value: a term if there is one, else a function, else the config's field, else None."""

    def __init__(self, terms: Terms, config: Fields, **values: Any) -> None:
        self._terms, self._config, self._given = terms, config, values
        self._values = {**_FUNCTIONS, "size": config.size, "of_layer": self._of_layer, **values}

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            self._values[name] = self.evaluate(self._terms[name]) if name in self._terms else self._config[name]
        return self._values[name]

    def _of_layer(self, value: Any) -> Any:
        return value[self["layer"]] if isinstance(value, list) else value

    def evaluate(self, term: Any) -> Any:
        if isinstance(term, dict):
            return ModuleDescription(term, self)
        return eval(_compiled(term), {"__builtins__": {}}, self) if isinstance(term, str) else term  # type: ignore[arg-type]

    def changed(self, **values: Any) -> TermScope:
        return TermScope(self._terms, self._config, **self._given | values)

    def parts(self, value: Any, path: tuple[str, ...]) -> Iterator[Part]:
        """Flattens modules and lists, and names each tensor as the family's checkpoints do."""
        if isinstance(value, ModuleDescription):
            for name, term in value.members.items():
                renamed = self._terms["renamed"].get(name, name)
                yield from self.parts(value.scope.evaluate(term), (*path, renamed))
        elif isinstance(value, list):
            for each in value:
                yield from self.parts(each, path)
        elif isinstance(value, WeightTensor):
            if any(type(size) is not int or size < 0 for size in (value.rows, value.columns, value.copies)):
                raise ValueError(f"the size of {'.'.join(path)} is not a whole number")
            if value.parameters:
                yield replace(value, name=".".join(filter(None, path)))
        elif value:
            yield value


@dataclass(frozen=True)
class ModuleDescription:
    members: Terms
    scope: TermScope

    def __call__(self, **values: Any) -> ModuleDescription:
        """The same module with other values for some terms."""
        return ModuleDescription(self.members, self.scope.changed(**values))
