"""Splits a trace file into records, a piece at a time: rows of a CSV, JSON lines, or the items of a JSON array."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from search_spaces.errors import InputError
from search_spaces.workload import TraceSource
from tuner.traces.cells import JSON, first_steps, terms_of
from tuner.traces.columns import find_columns
from tuner.traces.rows import UnusableError

# The line on which a record starts, and the record. That is a dict, a line of JSON that is yet to be parsed, or the
# reason why there is no record.
Record = tuple[int, Any]

FORMS = (
    "a trace is CSV or JSON with counts of tokens, conversations, or calls of an API. If its counts have other names,"
    " give those as `input_tokens` and `output_tokens` under `workload.trace` (--input-tokens, --output-tokens)"
)
_LONGEST_RECORD = 1 << 24
_HEAD, _CHUNK = 1 << 16, 1 << 20
_COMMENTS = ("#", "//", "```")
_BETWEEN_ITEMS = re.compile(r"(?:[\s,\[\]\ufeff]+|(?:#|//|```).*\n)*+")
_SPANS_LINES = re.compile(r'(?:\s|(?:#|//|```).*\n)*+(?:\[\s*[{\]]|\{\s*\n|\{\s*"[^"\n]*"\s*:\s*\[\s*\n)')
_JSON_LINE = re.compile(r'(?m)^\s*\{\s*"')


def read_records(path: Path, source: TraceSource) -> Iterator[Record]:
    if not path.is_file():
        raise InputError(f"the trace {path} is not a regular file" if path.exists() else f"there is no trace at {path}")
    try:
        with (
            gzip.open(path) if path.suffix == ".gz" else path.open("rb") as data,
            io.TextIOWrapper(data, json.detect_encoding(data.peek(4)), errors="replace") as file,
        ):
            head = file.read(_HEAD)
            file.seek(0)
            if head.startswith("version https://git-lfs"):
                raise InputError(f"{path} is a Git LFS pointer; fetch the trace itself with `git lfs pull`")
            if _SPANS_LINES.match(head):
                yield from _json_items(file, path)
            elif header := _find_header(head, source):
                yield from _csv_rows(file, path, source, *header)
            elif _JSON_LINE.search(head):
                yield from _json_lines(file, path)
            elif "\N{REPLACEMENT CHARACTER}" in head:
                raise InputError(f"{path} is not UTF-8 text; unpack it, or save it as CSV or JSON lines in UTF-8")
            elif head.strip() and (counts := list(filter(None, (source.input_tokens, source.output_tokens)))):
                both = " and ".join(map(repr, counts)) + " and the other count" * (len(counts) == 1)
                raise InputError(f"{path} has no header with columns for {both}")
            else:
                raise InputError(f"{path} is not a trace; {FORMS}" if head.strip() else f"{path} is empty")
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    for line in iter(partial(file.readline, _LONGEST_RECORD), ""):
        if len(line) == _LONGEST_RECORD:
            raise InputError(f"{path} has a line of over {_LONGEST_RECORD:,} characters; write one request a line")
        yield line


def _json_lines(file: TextIO, path: Path) -> Iterator[Record]:
    for number, line in enumerate(_lines(file, path), 1):
        # Files that were joined have a byte order mark in the middle, and lines cut from an array end in a comma.
        if (text := line.strip("\ufeff, \t\n")) and not text.startswith(_COMMENTS):
            yield number, text


def _json_items(file: TextIO, path: Path) -> Iterator[Record]:
    """Reads objects that follow each other, in an array or not, however they are spread over lines."""
    text, done, line = "", 0, 1
    while True:
        start = between.end() if (between := _BETWEEN_ITEMS.match(text, done)) else done
        line += text.count("\n", done, start)
        try:
            item, done = JSON.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if len(text) - start > _LONGEST_RECORD:
                problem = f"the item is not valid JSON, or has over {_LONGEST_RECORD:,} characters"
                raise InputError(f"{path}, line {line}: {problem}") from None
            if more := file.read(_CHUNK):
                text, done = text[start:] + more, 0
                continue
            if start == len(text):
                return
            if text.rstrip().endswith("]") or "\n" in text[getattr(error, "pos", 0) :].strip():
                raise InputError(f"{path}, line {line}: the item that starts here is not valid JSON") from None
            yield line, UnusableError("the file ends in the middle of it")
            return
        yield line, item if isinstance(item, dict) else UnusableError("it is not a JSON object")
        line += text.count("\n", start, done)


def _find_header(head: str, source: TraceSource) -> tuple[int, str, list[str]] | None:
    """Returns the number of lines up to and including the header, the delimiter, and the columns' names."""
    for number, line in enumerate(io.StringIO(head), 1):
        if line.lstrip().startswith("{"):
            break
        for delimiter in ",;\t|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(names) > 1 and _is_header(tuple(names), source):
                return number, delimiter, names
    return None


def _is_header(names: tuple[str, ...], source: TraceSource) -> bool:
    columns = find_columns(names)
    has_input = _columns_for(source.input_tokens, names) if source.input_tokens else columns.input.name
    has_output = _columns_for(source.output_tokens, names) if source.output_tokens else columns.output.name
    return bool((has_input and has_output) or columns.prompt)


def _columns_for(field: str, names: tuple[str, ...]) -> list[str]:
    return [name for term in terms_of(field) for name, _ in first_steps(names, term)]


def _csv_rows(
    file: TextIO, path: Path, source: TraceSource, above: int, delimiter: str, names: list[str]
) -> Iterator[Record]:
    columns = find_columns(tuple(names))
    fields = (
        source.time or columns.time.name,
        source.input_tokens or columns.input.name,
        source.output_tokens or columns.output.name,
    )
    for name in (name for field in fields if field for name in _columns_for(field, tuple(names))):
        if names.count(name) > 1:
            raise InputError(f"{path}, line {above}: the column {name!r} is there twice")
    for _ in range(above):
        file.readline()
    csv.field_size_limit(_LONGEST_RECORD)
    reader = csv.reader(_lines(file, path), delimiter=delimiter, skipinitialspace=True)
    width, line = len(names), above + 1
    for cells in reader:
        if any(cells[width:]):
            yield line, UnusableError("it has more cells than the header")
        elif any(cells) and cells != names and not (len(cells) == 1 and cells[0].startswith(_COMMENTS)):
            yield line, dict(zip(names, cells, strict=False))
        line = above + reader.line_num + 1
