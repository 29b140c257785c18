"""Rewrites the manual's tables of commands, study-file keys and knobs from the code: `make docs`.

A table stands between the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import typer
import yaml

from compile_backends.registry import find_backend
from search_spaces.devices import Device, catalog
from search_spaces.errors import InputError
from search_spaces.knobs import Knob, as_text
from search_spaces.machine import Machine
from search_spaces.model.source import find_model
from search_spaces.shapes.gguf import Gguf
from search_spaces.study_file.definition import parse_definition
from tuner.cli.app import TASKS, app
from tuner.commands.starter.writer import Sample
from tuner.study.problem import make_planner

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_GENERATED = re.compile(r"(?s)<!-- generated: (.+?) -->\n.*?<!-- end -->")
_SHARED_OPTIONS = {"--json", "--storage"}


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def commands_table() -> str:
    commands = typer.main.get_command(app).commands
    rows = []
    for name in (name for names in TASKS.values() for name in names):
        parameters = commands[name].params
        arguments = [each for each in parameters if each.param_type_name == "argument"]
        placeholders = [each.name.upper() if each.required else f"[{each.name.upper()}]" for each in arguments]
        options = [each.opts[0] for each in parameters if each.param_type_name == "option"]
        usage = " ".join(["tuner", name, *placeholders])
        own_options = _code(option for option in options if option not in _SHARED_OPTIONS)
        rows.append([f"`{usage}`", commands[name].get_short_help_str(200).rstrip("."), own_options])
    return _table(["Command", "Does", "Options"], rows)


def keys_table(*sections: str) -> str:
    """`sections` name classes of the study file's schema."""
    descriptions = yaml.safe_load((ROOT / "tuner/commands/starter/descriptions.yaml").read_text("utf-8"))
    rows = [[f"`{key}`", text.rstrip(".")] for section in sections for key, text in descriptions[section].items()]
    return _table(["Key", "Meaning"], rows)


@dataclass(frozen=True)
class Situation:
    """Changes to the sample model, a workload and a machine. Knobs and their defaults depend on all three."""

    model: dict[str, object]
    workload: dict[str, object]
    machine: Machine


_SMALL = Machine(cores=2, threads=2, memory_bytes=2**36, has_avx512=False, has_avx2=True)
_LARGE = Machine(cores=32, threads=64, memory_bytes=2**39, has_avx512=True, has_avx2=True, has_vnni=True)
_SITUATIONS = [
    Situation({}, {"input_tokens": 512}, _LARGE),
    Situation({"torch_dtype": "float16", "dtype": "float16"}, {"input_tokens": 32, "rate": "1/s"}, _SMALL),
    Situation({"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}, {}, _SMALL),
]


def _one_device_of_each_kind() -> list[Device]:
    kinds: dict[object, Device] = {}
    for device in catalog():
        kinds.setdefault((device.family, device.backend, device.cores), device)
    return list(kinds.values())


def knobs_by_family(backend: str) -> Iterator[tuple[Knob, str]]:
    kind = find_backend(backend)
    devices = [each for each in _one_device_of_each_kind() if each.family in (kind.families or ())]
    sample = json.loads((ROOT / "examples/llama-3.1-8b.json").read_text("utf-8"))
    section = {"name": backend, **Sample.of(kind).options}
    for situation in _SITUATIONS:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(sample | situation.model), "utf-8")
            model = find_model("config.json", Path(folder), config_only=True)
            if kind.loads_gguf:
                model = replace(model, gguf=Gguf("llama", "fp16", {}, ()))
            for device in devices:
                study = {"model": "any", "device": device.name, "backend": section, "workload": situation.workload}
                try:
                    knobs = make_planner(parse_definition(study), ROOT, model, situation.machine).knobs()
                except InputError:  # the backend does not run this model, or not on this device
                    continue
                yield from ((knob, device.family) for knob in knobs)


def _values(knobs: list[Knob]) -> str:
    """The default is in bold, if nothing changes it."""
    defaults = {None if callable(knob.default) else as_text(knob.default) for knob in knobs}
    default = defaults.pop() if len(defaults) == 1 else None
    values = list(dict.fromkeys(as_text(choice) for knob in knobs for choice in knob.choices))
    if not values and knobs[0].minimum is not None:
        values = [f"{knobs[0].minimum}+"]
    if default and values == [f"{default}+"]:
        return f"**{default}**+"
    if default and default not in values:
        values.insert(0, default)
    return ", ".join(f"**{value}**" if value == default else value for value in values)


def _where(families: set[str], all_families: set[str]) -> str:
    missing = all_families - families
    if not missing:
        return ""
    if len(missing) < len(families):
        return f" (not {', '.join(sorted(missing))})"
    return f" ({', '.join(sorted(families))})"


def knobs_table(backend: str) -> str:
    knobs: dict[str, list[Knob]] = defaultdict(list)
    families: dict[str, set[str]] = defaultdict(set)
    for knob, family in knobs_by_family(backend):
        knobs[knob.name].append(knob)
        families[knob.name].add(family)
    all_families = set().union(*families.values())
    rows = []
    for name in sorted(knobs, key=lambda name: (-len(families[name]), sorted(families[name]))):
        first = knobs[name][0]
        mark = "" if any(knob.compile_time for knob in knobs[name]) else "†"
        meaning = first.help + _where(families[name], all_families)
        rows.append([_code([name, *first.aliases]) + mark, _values(knobs[name]), meaning])
    return _table(["Knob ([legend](../study-file.md#space))", "Values", "Meaning"], rows)


def current_text(page: Path) -> str:
    tables = {"commands": commands_table, "keys": keys_table, "knobs": knobs_table}

    def rewrite(match: re.Match[str]) -> str:
        kind, *arguments = match[1].split()
        return f"<!-- generated: {match[1]} -->\n\n{tables[kind](*arguments)}\n<!-- end -->"

    return _GENERATED.sub(rewrite, page.read_text("utf-8"))


if __name__ == "__main__":
    for each_page in PAGES:
        each_page.write_text(current_text(each_page), "utf-8")
