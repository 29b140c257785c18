"""`diagnose` and `doctor`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from search_spaces.errors import InputError
from tuner.cli import options

if TYPE_CHECKING:
    from compile_backends.base.outcome import Failure

commands = typer.Typer()


@commands.command()
def diagnose(
    log: Annotated[str, typer.Argument(help="A log file. By default, standard input.", show_default=False)] = "-",
    json: options.Json = False,
) -> None:
    """Name the cause of a toolchain's failure, and what to change."""
    from tuner.commands.log_diagnosis import diagnose_log, failure_json
    from tuner.output.text import printable

    if log == "-" and sys.stdin.isatty():
        raise InputError("name a log file, or pipe a log in")
    failure = diagnose_log(None if log == "-" else Path(log))
    found = failure_json(failure)
    if json:
        options.print_json(found)
        return
    lines = [("Cause", failure.kind), ("Evidence", failure.evidence), *_figure_lines(failure)]
    print("\n".join(f"{label:<10}{printable(text)}" for label, text in [*lines, ("Advice", found["advice"])] if text))


def _figure_lines(failure: Failure) -> Iterator[tuple[str, str]]:
    from search_spaces.units import format_size

    figures = failure.figures
    if figures.requested_bytes is not None:
        yield "Refused", f"{format_size(figures.requested_bytes)} ({figures.requested_bytes:,} bytes)"
    for label, size in (("Free", figures.free_bytes), ("Capacity", figures.capacity_bytes)):
        if size is not None:
            yield label, format_size(size)
    if figures.held_bytes is not None:
        yield "Held", format_size(figures.held_bytes)
        for name, size in sorted(figures.parts.items(), key=lambda part: -part[1]):
            yield "", f"{format_size(size):>9}  {name}" if size else ""
        if failure.needed_bytes:
            yield "Needed", f"at least {format_size(failure.needed_bytes)}"


@commands.command()
def doctor(
    backend: Annotated[str | None, typer.Option(help="Default: all.")] = None,
    device: Annotated[str | None, typer.Option(help="Default: one of each kind.")] = None,
    python: Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter that has the toolchain.")] = None,
    json: options.Json = False,
) -> None:
    """Check which toolchains are installed, and which devices attached."""
    from tuner.commands.doctor import examine
    from tuner.output.text import printable

    findings = examine(backend, device, python)
    if json:
        options.print_json({"backends": [asdict(finding) for finding in findings]})
    for finding in () if json else findings:
        state = "can run" if finding.can_run else "can only compile" if finding.can_compile else "not installed"
        versions = ", ".join(f"{name} {version}" for name, version in finding.versions.items())
        default = " (the device's default backend)" if finding.is_default else ""
        print(f"{finding.backend} on {finding.device}: {state}{default}")
        print("".join(f"    {printable(line)}\n" for line in (versions, finding.problem) if line), end="")
    sys.exit(0 if any(finding.can_run for finding in findings) else 1)
