"""The `workload` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from tuner.cli import options

commands = typer.Typer()


def _field(text: str) -> Any:
    return typer.Option(metavar="FIELD", help=text)


@commands.command()
def workload(
    file: Annotated[Path, typer.Argument(help="A trace or a log of requests.", show_default=False)],
    model: Annotated[
        str | None, typer.Option(help="A Hub id or a folder, whose tokenizer counts text and whose context is checked.")
    ] = None,
    time: Annotated[str | None, _field("The field of the arrival times, or `none`.")] = None,
    time_unit: Annotated[
        str | None, typer.Option(metavar="UNIT", help="The unit of times that are numbers: s, ms, us, ns or d.")
    ] = None,
    input_tokens: Annotated[str | None, _field("The field of the prompt's tokens, such as usage.input.")] = None,
    output_tokens: Annotated[str | None, _field("The field of the reply's tokens.")] = None,
    session: Annotated[str | None, _field("The field that is equal within a conversation.")] = None,
    json: options.Json = False,
) -> None:
    """Summarize a trace: its lengths, rates and shared prefixes."""
    from pydantic import ValidationError

    from search_spaces.model.source import find_model
    from search_spaces.section import field_error
    from search_spaces.workload import TraceSource
    from tuner.traces.summary import summarize

    fields = options.given(
        time=time, time_unit=time_unit, input_tokens=input_tokens, output_tokens=output_tokens, session=session
    )
    try:
        source = TraceSource(file=str(file), **fields)
    except ValidationError as error:
        raise field_error(error) from error
    summary = summarize(source, find_model(model, Path.cwd(), config_only=True) if model else None)
    if json:
        options.print_json(asdict(summary))
    else:
        from tuner.output.text import make_console
        from tuner.output.workload import workload_text

        make_console().print(workload_text(summary))
