"""A first study file: the backend's recommended space, with a comment on every knob."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import yaml

from compile_backends.base.interface import Planner
from search_spaces.knobs import Config, Knob
from search_spaces.space import Space
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.units import format_size

_SAMPLE_FILE = "sample.yaml"
_COMMENT_COLUMN = 44


@dataclass(frozen=True)
class Sample:
    """A working example of the parts that only the user can supply. A backend keeps it in its sample.yaml."""

    options: dict[str, Any] = field(default_factory=dict)  # the keys of the `backend` section
    comments: dict[str, str] = field(default_factory=dict)  # a comment for each of those keys
    space: dict[str, Any] | None = None
    files: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(planner: type[Planner]) -> "Sample":
        file = resources.files(sys.modules[planner.__module__].__package__ or __package__) / _SAMPLE_FILE
        return Sample(**yaml.safe_load(file.read_text("utf-8"))) if file.is_file() else Sample()


def study_text(
    definition: StudyDefinition, given: Mapping[str, Any], planner: Planner, sample: Sample, schema: Path
) -> str:
    """`given` holds the values as the user spelt them."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), trim_blocks=True, lstrip_blocks=True)
    templates.globals["line"] = _line
    text = templates.get_template("study.yaml.jinja").render(
        schema=schema.name,
        given=given,
        request=definition.workload.requests[0],
        budget=definition.budget,
        planner=planner,
        device=planner.subject.device,
        capacity=format_size(planner.subject.device.memory_bytes).replace(" ", ""),
        sample=sample,
        space=list(_space_lines(planner, sample.space or planner.recommended_space())),
        has_batches=any(knob.name == "batch_size" for knob in planner.knobs()),
    )
    return text + "\n"


def _space_lines(planner: Planner, space: Mapping[str, Any]) -> Iterator[str]:
    knobs = {knob.name: knob for knob in planner.knobs()}
    for name, values in space.items():
        if name in ("flags", "env"):
            yield _line(f"  {name}", comment=f"any {'flag' if name == 'flags' else 'variable'}; null leaves it out")
            yield from (_line(f"    {free}", listed) for free, listed in values.items())
        else:
            yield _line(f"  {name}", values, knobs[name].help)
    defaults = Space(list(knobs.values()), {}).complete({})
    if others := [knob for knob in knobs.values() if knob.name not in space]:
        yield "  # These keep their defaults until you name them:"
        yield from (_line(f"  # {knob.name}", _worth_naming(knob, defaults), knob.help) for knob in others)


def _worth_naming(knob: Knob, defaults: Config) -> object:
    if knob.choices:
        return list(knob.choices)
    return knob.minimum if defaults[knob.name] is None else defaults[knob.name]


def _line(key: str, value: object = ..., comment: str = "") -> str:
    text = f"{key}:" if value is ... else f"{key}: {_inline(value)}"
    return f"{text:<{_COMMENT_COLUMN}}  # {comment}" if comment else text


def _inline(value: object) -> str:
    listed = yaml.safe_dump([value], default_flow_style=True, width=sys.maxsize, sort_keys=False, allow_unicode=True)
    return listed.strip()[1:-1]
