"""`check` and `compare`."""

import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from search_spaces.errors import InputError, TunerError
from search_spaces.privacy.masking import mask
from tuner.cli import options
from tuner.cli.completion import study_names
from tuner.cli.options import print_json
from tuner.cli.searching import RayAddress

commands = typer.Typer()

_EXIT_CODES = {"passed": 0, "regressed": 1, "disturbed": 3}
_CHECK_FAILED = 4  # other commands exit with 1 when they fail, which here would be read as a regression


@commands.command()
def check(
    name: options.Name,
    tolerance: Annotated[str, typer.Option(metavar="PERCENT", help="How much slower the winner may be.")] = "10%",
    model: Annotated[str | None, typer.Option(help="The model's new place, or another revision of it.")] = None,
    ray_address: RayAddress = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Measure a study's winner again with today's toolchain.

    Exits with 1 if it has regressed, 2 if it cannot be checked here, 3 if the machine was disturbed, and 4 if the check
    itself failed.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job ends its processes as Ctrl-C does
    try:
        from tuner.output.check import CheckProgress, check_summary
        from tuner.search.check.run import check as check_winner

        done = check_winner(
            name, CheckProgress(), tolerance=tolerance, model=model, ray_address=ray_address, storage=storage
        )
        print_json(done.as_json()) if json else print(check_summary(done))
    except InputError:
        raise
    except Exception as error:
        print(f"tuner: {error}" if isinstance(error, TunerError) else mask(traceback.format_exc()), file=sys.stderr)
        sys.exit(_CHECK_FAILED)
    sys.exit(_EXIT_CODES[done.assessment.verdict])


@commands.command()
def compare(
    names: Annotated[
        list[str], typer.Argument(help="Two or more studies. The first is the reference.", autocompletion=study_names)
    ],
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Also write an HTML report.")] = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Set studies side by side: their winners, figures and set-ups."""
    from storage.database import Database
    from storage.home import Home
    from tuner.output.side_by_side import SideBySide
    from tuner.output.side_by_side_text import print_side_by_side

    studies = SideBySide.of(Database(Home.find(), storage), names)
    if out:
        from tuner.output.report import write_comparison

        write_comparison(studies, out)
    print_json(studies.as_json()) if json else print_side_by_side(studies)
    if out:
        print(f"Wrote {out}", file=sys.stderr)
