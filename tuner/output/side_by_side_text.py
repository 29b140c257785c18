"""A comparison of studies, for a terminal."""

import textwrap

from rich import box
from rich.table import Column, Table

from search_spaces.privacy.masking import mask
from tuner.output.side_by_side import Rows, SideBySide
from tuner.output.text import counted, make_console, printable, settings
from tuner.study.result import StudyResult

_PIPE_WIDTH = 80
_NARROWEST_COLUMN = 18
_LABEL_WIDTH = 26
_MOST_DIFFERENCES = 6  # that the terminal shows of the set-ups


def print_side_by_side(studies: SideBySide) -> None:
    """The verdict, and then what it rests on. The JSON and the report have every knob and difference."""
    console = make_console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH

    def say(text: str, indent: str = "") -> None:
        shown = mask(printable(text))
        print(
            textwrap.fill(shown, console.width, initial_indent=indent, subsequent_indent="  ", break_on_hyphens=False)
        )

    say(studies.headline + (":" if studies.reasons else "."))
    for reason in studies.reasons:
        say(reason, "  ")
    # What only some of the studies have, such as an engine's own versions, matters least.
    differences = [(label, cells) for label, cells in studies.differences.items() if None not in cells]
    differences += [(label, cells) for label, cells in studies.differences.items() if None in cells]
    rows = studies.figures | dict(differences[:_MOST_DIFFERENCES])
    at_once = max(1, (console.width - _LABEL_WIDTH) // _NARROWEST_COLUMN)
    for start in range(0, len(studies.results), at_once):
        columns = (Column(printable(name), overflow="fold") for name in ("", *studies.names[start : start + at_once]))
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for label, cells in rows.items():
            shown = (label, *cells[start : start + at_once])
            table.add_row(*(mask(printable("-" if text is None else text)) for text in shown))
        console.print("", table)
    print()
    if (more := len(differences) - _MOST_DIFFERENCES) > 0:
        say(f"--json has {counted(more, 'more difference')} of the set-ups.")
    for result in studies.results:
        if result.best:
            say(f"{result.record.name} runs {_what_sets_apart(result, studies.configs)}")
    for warning in studies.warnings:
        say(f"Warning: {warning}")


def _what_sets_apart(result: StudyResult, configs: Rows) -> str:
    """The winner's settings that the study searched, as far as they are not those of all the other winners."""
    assert result.best
    own = {name: value for name, value in result.best.config.items() if name in result.space.dimensions}
    return settings({name: value for name, value in own.items() if len(set(configs[name])) > 1}) or "the same config"
