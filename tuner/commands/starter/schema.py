"""The JSON Schema of a study file, as people write it: with units and shorthands."""

import contextlib
from collections.abc import Sequence
from importlib import resources
from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from compile_backends.registry import backend_names, find_backend
from search_spaces import units
from search_spaces.devices import catalog, instances
from search_spaces.knobs import Knob
from search_spaces.section import Section
from search_spaces.shared_knobs import SHARED_KNOBS
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.units import parse_price

Schema = dict[str, Any]
_NUMBER = r"\s*[0-9.][0-9.eE+-]*\s*"
_WITH_UNIT: dict[object, Schema] = {
    units.parse_size: {"pattern": rf"^{_NUMBER}[A-Za-z]+\s*$", "examples": ["700MiB", "16GiB"]},
    units.parse_duration: {"pattern": rf"^({_NUMBER}[A-Za-z]+)+\s*$", "examples": ["100ms", "2s", "30m"]},
    units.parse_rate: {"pattern": rf"^{_NUMBER}[A-Za-z /]+$", "examples": ["2/s", "120/min"]},
    units.parse_percentage: {"pattern": rf"^{_NUMBER}%\s*$", "examples": ["5%"]},
    parse_price: {"pattern": r"[0-9].*(/| per )\s*[A-Za-z]+\s*$", "examples": ["2.50/h"]},
}
_SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}
_RANGE: Schema = {
    "type": "object",
    "properties": {
        **{name: {"type": "number"} for name in ("low", "high", "step")},
        "log": {"type": "boolean", "description": "Double from low to high."},
    },
    "required": ["low", "high"],
    "additionalProperties": False,
}


class _AsWritten(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> Schema:
        """Renames bounds such as `ge`, which pydantic leaves untranslated on a field that has a validator."""
        names = self.ValidationsMapping.numeric
        return {names.get(key, key): value for key, value in super().generate_inner(schema).items()}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if function in _WITH_UNIT:
            return {"type": "string", **_WITH_UNIT[function]}
        if any(form.get("type") == "array" for form in inner.get("anyOf", [inner])):  # a list may be abbreviated
            return {"anyOf": [inner, {"type": ["string", "object"]}]}
        return inner

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        return {"type": ["string", "number"]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        """A key with nothing under it keeps its default."""
        inner = self.generate_inner(schema["schema"])
        return inner if {"type": "null"} in inner.get("anyOf", ()) else {"anyOf": [inner, {"type": "null"}]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def study_schema(knobs: Sequence[Knob] | None = None) -> Schema:
    """With a backend's `knobs`, the schema checks their values. Without, it knows only the shared knobs' names."""
    root = _schema_of(StudyDefinition)
    sections = root["$defs"] | {"StudyDefinition": root}
    descriptions = yaml.safe_load(resources.files(__package__).joinpath("descriptions.yaml").read_text("utf-8"))
    for name, section in sections.items():
        section.pop("description", None)  # the class's docstring, which is not written for users
        for key, field in section.get("properties", {}).items():
            if text := descriptions.get(name, {}).get(key):
                field["description"] = text
    sections["Workload"]["properties"] |= sections["RequestLengths"]["properties"]
    sections["BackendSection"]["allOf"] = _backend_options(root["$defs"])
    _allow_a_name(root["$defs"], "BackendSection", {"enum": backend_names()})
    devices = [*(device.name for device in catalog()), *instances()]
    _allow_a_name(root["$defs"], "DeviceSection", {"anyOf": [{"enum": devices}, {"type": "string"}]})
    for key, varies in (("space", True), ("baseline", False)):
        root["properties"][key] = {"description": root["properties"][key]["description"], **_knobs(knobs, varies)}
    return {"$schema": GenerateJsonSchema.schema_dialect, **root, "title": "A tuner study"}


def _schema_of(section: type[Section]) -> Schema:
    return section.model_json_schema(schema_generator=_AsWritten)


def _allow_a_name(definitions: Schema, section: str, names: Schema) -> None:
    definitions[section]["properties"]["name"] = names
    definitions[section] = {"anyOf": [names, definitions[section]]}


def _backend_options(definitions: Schema) -> list[Schema]:
    conditions = []
    for name in backend_names():
        with contextlib.suppress(ImportError):  # a broken plugin must not break the schema
            options = _schema_of(find_backend(name).Options)
            definitions |= options.get("$defs", {})
            keys = {key: options[key] for key in ("properties", "required") if options.get(key)}
            conditions.append({"if": {"properties": {"name": {"const": name}}, "required": ["name"]}, "then": keys})
    return conditions


def _knobs(knobs: Sequence[Knob] | None, varies: bool) -> Schema:
    def setting(value: Schema) -> Schema:
        return {"anyOf": [value, {"type": "array", "items": value, "minItems": 1}, _RANGE]} if varies else value

    def value_of(knob: Knob) -> Schema:
        if knobs is not None and knob.choices:
            return {"enum": list(knob.choices)}
        return _SCALAR if knob.minimum is None else {"type": "integer", "minimum": knob.minimum}

    free = {"type": ["object", "null"], "additionalProperties": setting(_SCALAR)}
    known = SHARED_KNOBS.values() if knobs is None else knobs
    return free | {
        "properties": {
            **{knob.name: {"description": knob.help, **setting(value_of(knob))} for knob in known},
            "flags": {"description": "Any compiler flag. true gives the bare flag, and null leaves it out.", **free},
            "env": {"description": "Any environment variable. null unsets it.", **free},
        }
    }
