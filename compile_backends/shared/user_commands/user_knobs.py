"""Knobs that the study file itself names."""

from collections.abc import Collection, Mapping
from typing import Any

from compile_backends.plugin import Config, FieldError, Knob, Space
from compile_backends.shared.user_commands.template import ARTIFACT, CONFIG
from search_spaces.knobs import is_flag
from search_spaces.section import plain_key
from search_spaces.study_file.space_parser import parse_space


def user_knob_names(space: Mapping[str, Any], reserved: Collection[str] = ()) -> list[str]:
    """The names in a study's `space` that are not flags or variables. `reserved` are a backend's own placeholders."""
    names = [name for name in space if plain_key(name) not in ("flags", "env") and not is_flag(name)]
    if taken := {ARTIFACT, CONFIG, *reserved}.intersection(names):
        raise FieldError(("space", min(taken)), "is the name of a built-in placeholder; call the knob something else")
    return names


def user_space(space: Mapping[str, Any], names: Collection[str]) -> Space:
    """The values that the study gives to the named knobs, and to every flag and variable."""
    wanted = {name: values for name, values in space.items() if name in names or name not in user_knob_names(space)}
    return parse_space([Knob(name, "", None) for name in names], wanted)


def first_values(space: Mapping[str, Any], names: Collection[str]) -> Config:
    """The first value of each named knob, and of every flag and variable."""
    return {name: values[0] for name, values in user_space(space, names).dimensions.items()}
