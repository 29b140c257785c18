"""The commands `list`, `stop`, `delete` and `cache`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from search_spaces.errors import InputError
from tuner.cli import options
from tuner.cli.options import print_json

if TYPE_CHECKING:
    from storage.database import Database
    from storage.home import Home

commands = typer.Typer()


def _open(storage: str | None) -> tuple[Home, Database]:
    from storage.database import Database
    from storage.home import Home

    return (home := Home.find()), Database(home, storage)


@commands.command("list")
def list_studies(storage: options.Storage = None, json: options.Json = False) -> None:
    """List the studies, with their owner, state and progress."""
    from tuner.commands.administration import overview_json, overviews
    from tuner.output.summary import studies_table
    from tuner.output.text import make_console

    studies = overviews(_open(storage)[1])
    if json:
        print_json({"studies": [overview_json(study) for study in studies]})
    else:
        make_console().print(studies_table(studies) if studies else "There are no studies yet: see `tuner run --help`.")


@commands.command()
def stop(name: options.Name, storage: options.Storage = None, json: options.Json = False) -> None:
    """Interrupt a running study, from any host."""
    from tuner.commands import administration

    study = administration.stop(_open(storage)[1], name)
    if json:
        print_json(study)
    elif study["stopped"]:
        print(f"Stopped {name} with {study['trials_spent']} of its trials done; `tuner resume {name}` continues it.")
    else:
        print(f"{name} is not running: its state is {study['state']}.")


@commands.command()
def delete(
    name: options.Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Scripts are never asked.")] = False,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Delete a study that is not running, with its trials and logs."""
    from tuner.commands import administration

    home, database = _open(storage)
    study = administration.deletable(database, name)
    if not yes and sys.stdin and sys.stdin.isatty():
        typer.confirm(f"Delete {name} ({study.description}) for good?", abort=True, err=True)
    deleted = administration.delete(home, database, study)
    if json:
        print_json(deleted)
    else:
        print(f"Deleted {name}.")


@commands.command()
def cache(
    prune: Annotated[bool, typer.Option("--prune", help="Remove all but winners and what studies still need.")] = False,
    keep: Annotated[str | None, typer.Option(metavar="SIZE", help="Prune only down to this size.")] = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Show the size of the cache of builds, or prune it."""
    from search_spaces.units import format_size, parse_size
    from storage.artifact_cache import ArtifactCache
    from storage.pruning import spared_entries

    try:
        keep_bytes = parse_size(keep) if keep else 0
    except ValueError as error:
        raise InputError(f"--keep: {error}") from error
    home, database = _open(storage)
    artifacts, spared = ArtifactCache(home.cache), spared_entries(home, database)
    freed = sum(entry.size_bytes for entry in artifacts.prune(spared, keep_bytes)) if prune or keep else 0
    entries = artifacts.entries()
    size = sum(entry.size_bytes for entry in entries)
    limit, needed = artifacts.limit_bytes(size), sum(entry.size_bytes for entry in entries if entry.name in spared)
    if json:
        sizes = {"size_bytes": size, "limit_bytes": limit, "spared_bytes": needed, "freed_bytes": freed}
        print_json({"folder": str(home.cache), "entries": len(entries), **sizes})
        return
    print(f"Cache     {home.cache}")
    print(f"Entries   {len(entries)}")
    print(f"Size      {format_size(size)} of {format_size(limit)} (TUNER_CACHE_LIMIT)")
    print(f"Spared    {format_size(needed)}: winners, and what unfinished studies need")
    if prune or keep:
        print(f"Freed     {format_size(freed)}")
