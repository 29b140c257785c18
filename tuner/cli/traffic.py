"""`workload` and `measure`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from search_spaces.errors import InputError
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


@commands.command()
def measure(
    url: Annotated[str, typer.Argument(help="A server with the OpenAI API. Its key is read from OPENAI_API_KEY.")],
    study_file: Annotated[
        Path | None, typer.Argument(help="Gives the workload, limits and price; options override it.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The name to ask for, if the server has several models.")] = None,
    trace: options.Trace = None,
    input_tokens: options.InputTokens = None,
    output_tokens: options.OutputTokens = None,
    max_context: Annotated[int | None, typer.Option(min=2, help="Leave out a trace's longer requests.")] = None,
    rate: options.Rate = None,
    routing: options.Routing = None,
    time_to_first_token: options.TimeToFirstToken = None,
    time_per_output_token: options.TimePerOutputToken = None,
    attainment: options.Attainment = None,
    price: Annotated[str | None, typer.Option(help="That of the server, such as 2.50/h.")] = None,
    max_rate: Annotated[str | None, typer.Option(metavar="N/s", help="Never send more than this.")] = None,
    time: Annotated[str | None, typer.Option(metavar="DURATION", help="The most that it takes. Default: 10m.")] = None,
    json: options.Json = False,
) -> None:
    """Find the capacity of a running server, and how many like it the traffic needs."""
    from search_spaces.units import parse_rate
    from tuner.measure.running_server import RunningServer
    from tuner.output.running_server import server_text
    from tuner.study.new_study import reading_definition

    try:
        most = None if max_rate is None else parse_rate(max_rate)
    except ValueError as error:
        raise InputError(f"--max-rate: {error}") from None
    given = options.given
    traffic = options.workload_section(input_tokens, output_tokens, trace and trace.absolute(), rate, routing)
    overrides = given(
        workload=given(**traffic, max_context=max_context),
        limits=options.limits_section(time_to_first_token, time_per_output_token, attainment),
        device=given(price=price, count=price and 1),
        budget=given(time=time),
    )
    with reading_definition(study_file, overrides) as definition:
        server = RunningServer(url, definition, study_file.absolute().parent if study_file else Path.cwd(), model, most)
    _say(server.announcement())
    if not most and sys.stdin and sys.stdin.isatty():
        typer.confirm("Go on?", default=True, abort=True, err=True)
    result = server.measure(_say)
    if json:
        options.print_json(result.as_json())
    else:
        print(server_text(result))
    if not result.keeps_limits:
        raise typer.Exit(1)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
