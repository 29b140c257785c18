"""`init` and `schema`: what helps before the first study."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.options import given, print_json

commands = typer.Typer()


@commands.command()
def init(
    model: options.Model = None,
    device: options.Device = None,
    count: options.Count = None,
    backend: options.Backend = None,
    memory: options.Memory = None,
    input_tokens: options.InputTokens = None,
    output_tokens: options.OutputTokens = None,
    trace: options.Trace = None,
    rate: options.Rate = None,
    routing: options.Routing = None,
    time_to_first_token: options.TimeToFirstToken = None,
    time_per_output_token: options.TimePerOutputToken = None,
    attainment: options.Attainment = None,
    from_command: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Today's command, to be the baseline: a shell line or YAML, or its file."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file.")] = Path("study.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a commented study file. Needs no device or toolchain."""
    from tuner.commands.starter.writer import write_starter
    from tuner.output.text import printable

    workload = options.workload_section(input_tokens, output_tokens, trace, rate, routing)
    limits = given(memory=memory) | options.limits_section(time_to_first_token, time_per_output_token, attainment)
    section = options.device_section(device, count)
    content = given(model=model, device=section, backend=backend, limits=limits, workload=workload)
    (written, notes), file = write_starter(content, out, force=force, command=from_command), shlex.quote(str(out))
    for note in notes:
        print(printable(note))
    print(f"Wrote {', '.join(map(str, written))}. Next:\n  tuner run {file} --dry-run\n  tuner run {file}")


@commands.command()
def schema(
    study_file: Annotated[Path | None, typer.Argument(help="Add the knobs of this study's backend.")] = None,
) -> None:
    """Print the JSON Schema of a study file, for editors."""
    from search_spaces.study_file.definition import parse_definition
    from search_spaces.study_file.yaml_document import YamlDocument
    from tuner.commands.starter.schema import study_schema
    from tuner.commands.starter.writer import planner_of

    knobs = None
    if study_file:
        knobs = planner_of(parse_definition(YamlDocument(study_file).content), study_file.absolute().parent).knobs()
    print_json(study_schema(knobs))
