"""Reads the `space`, `rules` and `baseline` of a study against a backend's knobs."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import Field, FiniteFloat, ValidationError

from search_spaces.errors import FieldError, hint
from search_spaces.knobs import Config, Knob, KnobValue, as_text, is_flag
from search_spaces.section import Section, field_error, plain_key
from search_spaces.space import Rule, Space

_MAX_LISTED, _MAX_RANGE = 1000, 100_000
_VARIABLE = re.compile(r"[A-Za-z_]\w*")
_CAPITALS = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+")  # a name like NEURON_CC_FLAGS is a variable, even outside `env`
_FLAG = re.compile(r"-[^\s=]+")
Place = tuple[object, ...]


class _Range(Section):
    low: FiniteFloat
    high: FiniteFloat
    step: FiniteFloat = Field(default=1, gt=0)
    log: bool = False

    def values(self) -> Sequence[KnobValue]:
        if self.low > self.high:
            raise ValueError("low is above high")
        if self.log:
            return self._doublings()
        count = math.floor((self.high - self.low) / self.step + 1e-9) + 1
        if "step" not in self.model_fields_set and (self.low % 1 or self.high % 1):
            raise ValueError("a range of fractions needs a step")
        whole = not (self.low % 1 or self.step % 1)
        if count > (_MAX_RANGE if whole else _MAX_LISTED):
            raise ValueError(f"{count} values are too many; give a larger step, or log: true")
        if whole:
            return range(int(self.low), int(self.high) + 1, int(self.step))
        return tuple(round(self.low + number * self.step, 12) for number in range(count))

    def _doublings(self) -> Sequence[KnobValue]:
        if self.low <= 0 or "step" in self.model_fields_set:
            raise ValueError("a log range doubles from low to high: low must be above 0, and it takes no step")
        values = [*(self.low * 2**n for n in range(math.ceil(math.log2(self.high / self.low)))), self.high]
        return tuple(value if value % 1 else int(value) for value in values)


def parse_space(knobs: Sequence[Knob], given: Mapping[str, Any], rules: Sequence[str] = ()) -> Space:
    dimensions: dict[str, Sequence[KnobValue]] = {}
    for place, knob, values in _entries(knobs, given, "space"):
        with _at(place):
            dimensions[knob.name] = _values(knob, values)
    names, parsed = {knob.name for knob in knobs} | dimensions.keys(), []
    for number, text in enumerate(rules):
        with _at(("rules", number)):
            parsed.append(Rule(text, names, knobs))
    return Space(knobs, dimensions, parsed)


def parse_config(space: Space, given: Mapping[str, Any], section: str, defaults: Config | None = None) -> Config:
    """Parses a config and fills in its defaults. Flags and variables not in `given` or `defaults` are left out."""
    knob_names = {knob.name for knob in space.knobs}
    chosen: dict[str, KnobValue] = {n: (defaults or {}).get(n) for n in space.dimensions if n not in knob_names}
    return space.complete({**chosen, **parse_choice(space.knobs, given, section, also=list(chosen))})


def parse_choice(knobs: Sequence[Knob], given: Mapping[str, Any], section: str, also: Sequence[str] = ()) -> Config:
    """Parses the given values and adds no defaults. `also` names flags and variables that may be among the knobs."""
    chosen = {}
    for place, knob, value in _entries(knobs, given, section, also):
        with _at(place):
            chosen[knob.name] = _value(knob, value)
    return chosen


def _entries(
    knobs: Sequence[Knob], given: Mapping[str, Any], section: str, also: Sequence[str] = ()
) -> Iterator[tuple[Place, Knob, Any]]:
    by_name, seen = {plain_key(name): knob for knob in knobs for name in (*knob.aliases, knob.name)}, set()
    for key, value in given.items():
        name = plain_key(key)
        if name in ("flags", "env"):
            entries = list(_free_entries((section, key), value or {}, knobs))
        elif key in also or is_flag(key):
            entries = [((section, key), Knob(key, "", None), value)]
        elif name in by_name:
            entries = [((section, key), next((k for k in knobs if k.name == key), by_name[name]), value)]
        elif _CAPITALS.fullmatch(key):
            entries = [((section, key), Knob(key, "", None), value)]
        else:
            raise FieldError((section, key), f"unknown knob; {hint(name, [*by_name, 'flags', 'env'])}")
        for entry in entries:
            if entry[1].name in seen:
                raise FieldError(entry[0], "is given twice")
            seen.add(entry[1].name)
            yield entry


def _free_entries(place: Place, given: Any, knobs: Sequence[Knob]) -> Iterator[tuple[Place, Knob, Any]]:
    if not isinstance(given, dict):
        raise FieldError(place, "expected names, each with its values")
    for name, value in given.items():
        if plain_key(place[-1]) == "flags" and not (_FLAG.fullmatch(name) or _CAPITALS.fullmatch(name)):
            raise FieldError((*place, name), "a flag starts with a dash, and its value follows the colon")
        if plain_key(place[-1]) == "env" and (not _VARIABLE.fullmatch(name) or any(k.name == name for k in knobs)):
            raise FieldError((*place, name), "cannot be the name of a variable")
        yield (*place, name), Knob(name, "", None), value


def _values(knob: Knob, given: Any) -> Sequence[KnobValue]:
    listed = given if isinstance(given, list | tuple) else [given]
    if isinstance(given, dict):
        spanned = _Range.model_validate(given).values()
        if isinstance(spanned, range) and not knob.choices:
            knob.parse(spanned[0])
            return spanned
        listed = list(spanned)
    if not 0 < len(listed) <= _MAX_LISTED:
        raise ValueError(f"needs from 1 to {_MAX_LISTED} values")
    values = [_value(knob, value) for value in listed]
    return tuple({(value is None, as_text(value)): value for value in values}.values())


def _value(knob: Knob, given: Any) -> KnobValue:
    if not isinstance(given, KnobValue) or "\0" in str(given):
        raise ValueError(f"expected a single value, not {given!r}")
    return knob.parse(given)


@contextmanager
def _at(place: Place) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise field_error(error, *map(str, place)) from error
    except OverflowError as error:
        raise FieldError(place, "has too many values") from error
    except ValueError as error:
        raise FieldError(place, str(error)) from error
