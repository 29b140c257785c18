"""`doctor`."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from tuner.cli import options

commands = typer.Typer()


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
