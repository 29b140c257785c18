"""`show`, `logs`, `export`, `report` and `dashboard`. All work while a study runs."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from search_spaces.errors import InputError, TunerError
from tuner.cli import options
from tuner.cli.options import print_json

if TYPE_CHECKING:
    from storage.home import Home
    from tuner.study.result import StudyResult

commands = typer.Typer()


def _open(name: str, storage: str | None) -> tuple[StudyResult, Home]:
    from storage.database import Database
    from storage.home import Home
    from tuner.study.result import StudyResult

    home = Home.find()
    return StudyResult.of(Database(home, storage).open(name)), home


@commands.command()
def show(
    name: options.Name,
    storage: options.Storage = None,
    json: options.Json = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print the trials for a spreadsheet.")] = False,
    definition: Annotated[bool, typer.Option("--definition", help="Print the study file as it is stored.")] = False,
    config: Annotated[
        Literal["yaml", "json", "env"] | None,
        typer.Option(help="Print only the winner's config.", case_sensitive=False),
    ] = None,
    replies: Annotated[
        int | None,
        typer.Option(metavar="TRIAL", help="Print the trial's worst replies, with their prompts.", show_default=False),
    ] = None,
) -> None:
    """Show a study's trials and its result."""
    from tuner.output.as_data import study_file_content, study_file_text, trials_csv
    from tuner.output.replies import worst_replies
    from tuner.output.summary import summary, trials_table
    from tuner.output.text import make_console

    forms = {"--json": json and not definition, "--csv": csv, "--definition": definition, "--config": config}
    forms["--replies"] = replies is not None
    if len(asked := [option for option, is_given in forms.items() if is_given]) > 1:
        raise InputError(f"give {asked[0]} or {asked[1]}, not both")
    result, _ = _open(name, storage)
    if definition:
        print_json(study_file_content(result.record)) if json else print(study_file_text(result.record), end="")
    elif replies is not None:
        print(worst_replies(result, replies))
    elif config:
        _print_config(result, config)
    elif json:
        print_json(result.as_json())
    elif csv:
        print(trials_csv(result), end="")
    else:
        make_console().print(trials_table(result), "")
        print(summary(result))


def _print_config(result: StudyResult, form: str) -> None:
    from tuner.output.as_data import config_text
    from tuner.output.text import printable

    if not (best := result.best):
        raise TunerError(f"{result.record.name} has no winner; `tuner show {result.record.name}` says why")
    print(config_text(best.config, result.record, form), end="")
    unfinished = [f"the study is {result.state}, so this is only its best so far"] * (result.state != "finished")
    for warning in (*unfinished, *result.warnings(best)):
        print(f"Warning: {printable(warning)}", file=sys.stderr)


@commands.command()
def logs(
    name: options.Name,
    trial: Annotated[
        str, typer.Argument(help="A trial's number, `confirmation`, `check` or `driver`.", show_default=False)
    ],
    storage: options.Storage = None,
) -> None:
    """Print the commands that a trial ran, and their output."""
    from storage.home import CHECK_LOG, CONFIRMATION_LOG, DRIVER_LOG
    from tuner.output.text import outcome_text, printable, settings

    result, home = _open(name, storage)
    if trial not in (CONFIRMATION_LOG, CHECK_LOG, DRIVER_LOG) and not trial.isdecimal():
        raise InputError(f"give a trial's number, {CONFIRMATION_LOG}, {CHECK_LOG} or {DRIVER_LOG}, not {trial!r}")
    record = result.trials[result.trial(int(trial)).number] if trial.isdecimal() else None
    if record:
        print(f"trial {record.number}: {settings(record.config)}\n{outcome_text(record, result.record.unit)}")
    if (log := home.log(result.record.id, record.number if record else trial)).exists():
        print(printable(log.read_text(encoding="utf-8", errors="replace")).rstrip())


@commands.command()
def export(
    name: options.Name,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.", show_default=False)],
    trial: Annotated[int | None, typer.Option(help="Another trial than the best.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier export in that folder.")] = False,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Write the best config as a deployment that works without tuner."""
    from tuner.export import writer
    from tuner.output.text import outcome_text

    result, home = _open(name, storage)
    exported = writer.export(result, home, out, trial, force=force)
    if json:
        print_json(writer.export_json(result, exported, out))
    else:
        figures = outcome_text(exported, result.record.unit) + (
            "" if result.is_confirmed(exported) else "; unconfirmed"
        )
        print(f"Exported trial {exported.number} ({figures}) to {out}; see its README.md.")
    for warning in writer.warnings_about(result, exported):
        print(f"Warning: {warning}", file=sys.stderr)


@commands.command()
def report(
    name: options.Name,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME.html.")] = None,
    storage: options.Storage = None,
) -> None:
    """Write one HTML file that explains a study, and works offline."""
    from tuner.output.report import write_report

    result, home = _open(name, storage)
    write_report(result, home, file := out or Path(f"{name}.html"))
    print(f"Wrote {file}")


@commands.command()
def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback; 0 takes a free one.")] = 8080,
    storage: options.Storage = None,
) -> None:
    """Serve optuna-dashboard on the studies, read-only."""
    from storage.home import Home
    from tuner.output.report.dashboard import dashboard_server

    with dashboard_server(Home.find(), storage, port) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/dashboard; Ctrl-C ends it.", flush=True)
        server.serve_forever()
