"""Gathers the commands into one program, and turns errors into exit codes."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from search_spaces.errors import InputError, TunerError
from tuner.cli import checking, diagnosing, managing, memory, results, searching, starting, traffic

TASKS = {
    "Prepare": ["workload", "plan", "estimate", "measure", "devices", "doctor", "init", "schema"],
    "Tune": ["run", "resume", "stop"],
    "Read the result": ["show", "report", "compare", "dashboard"],
    "Deploy": ["export", "check"],
    "Find out what failed": ["logs", "diagnose"],
    "Manage studies": ["list", "delete", "cache"],
}


class _CommandsByTask(TyperGroup):
    """Typer's own help panels need its Rich output, which is slow to import and draws boxes around errors."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in TASKS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(limit=200)) for name in names]
            with formatter.section(task):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_CommandsByTask,
    help="Finds the fastest way to compile and run a language model on a device without running out of memory.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (starting, searching, managing, results, checking, memory, traffic, diagnosing):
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
