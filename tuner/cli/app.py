"""Gathers the commands into one program, and turns errors into exit codes."""

import sys
from typing import Annotated

import typer

from search_spaces.errors import InputError, TunerError
from tuner.cli import checking, diagnosing, doctor, managing, memory, results, searching, starting, traffic

app = typer.Typer(
    help="Finds the fastest way to compile and run a language model on a device without running out of memory.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (starting, searching, managing, results, checking, memory, traffic, diagnosing, doctor):
    app.add_typer(module.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print(f"tuner {metadata.version('tuner')}")
        raise typer.Exit


@app.callback()
def _own_options(
    _version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def run_app() -> None:
    try:
        app(prog_name="tuner")
    except TunerError as error:
        print(f"tuner: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
