"""Reads a whole trace into a few numbers for each request. No text is kept, so memory does not grow with it."""

import itertools
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from search_spaces.errors import InputError
from search_spaces.workload import RequestLengths, TraceSource
from tuner.fleet.demand import NONE, Counts, PrefixTree
from tuner.traces.arrival_times import Times, are_whole_minutes, spread_over_minutes
from tuner.traces.bodies import features_of
from tuner.traces.cells import NO_COUNT
from tuner.traces.clock import TimeFormat, outliers
from tuner.traces.dates import UNREADABLE_TIME
from tuner.traces.forms import NO_TIMES, NOT_A_REQUEST, RowReader
from tuner.traces.prefixes import KEY_WIDTH, Blocks, Forks, SharedTokens
from tuner.traces.records import FORMS, read_records
from tuner.traces.rows import LEFT_OUT, AmbiguousError, Feature, Row, UnusableError
from tuner.traces.tokens import TokenCounter

_MOST_REQUESTS = 30_000_000
_BATCH_ROWS, _BATCH_BYTES = 4096, 1 << 20
_MOST_SKIPPED_AT_START = 100_000  # a file that starts with so many unusable rows is refused without reading on


@dataclass(frozen=True)
class Skipped:
    reason: str
    rows: int
    first_line: int

    def __str__(self) -> str:
        if self.rows == 1:
            return f"Skipped 1 row, on line {self.first_line:,}, because {self.reason}"
        return f"Skipped {self.rows:,} rows like the one on line {self.first_line:,}: {self.reason}"


@dataclass(frozen=True)
class FieldsRead:
    """Where each thing was read. None if it was not."""

    time: str | None
    time_unit: str | None  # "date" for dates
    input_tokens: str | None
    output_tokens: str | None
    session: str | None


@dataclass(frozen=True)
class Trace:
    """Each array has an entry for each request, in the file's order."""

    path: Path
    source: TraceSource
    fields: FieldsRead
    input_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]
    records: NDArray[np.int32]  # which record of the file the request came from
    features: NDArray[np.uint8]  # the flags of `Feature`
    sort_keys: NDArray[np.uint16] | None  # see `Blocks.sort_keys`; None if the trace has no text and no block ids
    times: NDArray[np.float64]  # in seconds and sorted; only of those requests that have a time
    timed: Counts  # the request of each of those times
    has_whole_minutes: bool  # the log has no seconds, so `times` are spread evenly over their minutes
    sessions: Counts | None  # numbered as they first appear; NONE for a request that names none
    prefixes: Counts | None  # the last block of `tree` in each prompt
    tree: PrefixTree
    shared_prefix_fraction: float
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.input_tokens)

    def has(self, feature: Feature) -> NDArray[np.bool_]:
        return self.features & np.uint8(feature) > 0

    def rows(self, indices: Iterable[int]) -> list[Row]:
        """Returns these requests with their text and block ids, for which the file is read again."""
        indices = list(indices)
        if self.sort_keys is None:
            return [Row(0, 0, 0)] * len(indices)
        wanted, found, reader = set(indices), dict[int, Row](), RowReader(self.source)
        first_rows = {int(record): int(self.records.searchsorted(record)) for record in self.records[indices]}
        try:
            for number, (_, record) in enumerate(read_records(self.path, self.source)):
                if number in first_rows:
                    rows = enumerate(reader.rows(record), first_rows[number])
                    found |= {index: row for index, row in rows if index in wanted}
                    if len(found) == len(wanted):
                        break
            return [found[index] for index in indices]
        except (KeyError, UnusableError, AmbiguousError):
            raise InputError(f"{self.path} changed while it was being read; use a copy of it") from None


class _Columns:
    """Collects rows, and reduces each batch of them to numbers."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter, self._batch, self._batch_bytes = counter, list[Row](), 0
        self.times, self.keys = array("d"), array("H")
        self.inputs, self.outputs, self.records = array("i"), array("i"), array("i")
        self.sessions = array("q")
        self.features = array("B")
        self.shared = SharedTokens()
        self.forks = Forks()

    def add(self, row: Row, record: int) -> None:
        features = features_of(row.logged) if row.logged else 0
        self.features.append(features if row.prompt else features & Feature.MEDIA)
        self.records.append(record)
        self._batch.append(row._replace(logged=None) if row.logged else row)  # it may hold large images
        self._batch_bytes += len(row.prompt) + len(row.reply) + 8 * len(row.block_ids)
        if len(self._batch) == _BATCH_ROWS or self._batch_bytes > _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        rows, self._batch, self._batch_bytes = self._batch, [], 0
        prompts = iter(self._counter.count([row.prompt for row in rows if not row.input_tokens]))
        replies = iter(self._counter.count([row.reply for row in rows if row.reply]))
        inputs = [row.input_tokens or next(prompts) for row in rows]
        if rows and (self.keys or any(row.prompt or row.block_ids for row in rows)):
            blocks = Blocks.of(rows, inputs)
            self.shared.add(blocks)
            self.forks.add(blocks, len(self.inputs))
            rows_without_keys = len(self.inputs) - len(self.keys) // KEY_WIDTH
            self.keys.frombytes(bytes(rows_without_keys * KEY_WIDTH * 2) + blocks.sort_keys().tobytes())
        self.inputs.extend(inputs)
        self.outputs.extend([next(replies) if row.reply else row.output_tokens for row in rows])
        self.times.extend([row.time for row in rows])


def read_trace(path: Path, source: TraceSource, counter: TokenCounter) -> Trace:
    """`path` is where the source's file is."""
    reader, columns = RowReader(source), _Columns(counter)
    skipped = _read_rows(path, source, reader, columns)
    _check_readable(path, source, reader, len(columns.records), skipped)
    sessions = _numbered_sessions(path, source, columns)
    tree, prefixes = columns.forks.tree(len(columns.inputs)) if columns.keys else (PrefixTree(), None)
    times, inputs = np.frombuffer(columns.times), np.frombuffer(columns.inputs, np.int32)
    outputs, records = np.frombuffer(columns.outputs, np.int32), np.frombuffer(columns.records, np.int32)
    features = np.frombuffer(columns.features, np.uint8)
    keys = np.frombuffer(columns.keys, np.uint16).reshape(-1, KEY_WIDTH) if columns.keys else None
    shared = columns.shared.total() / int(inputs.sum(dtype=np.int64))
    try:
        reading = reader.clock.settle(times)
        if (is_outlier := outliers(times)).any():
            skipped += (_skipped_outliers(path, source, records[is_outlier]),)
            times = times[~is_outlier]
            inputs, outputs, records = (each[~is_outlier] for each in (inputs, outputs, records))
            features = features[~is_outlier]
            keys = None if keys is None else keys[~is_outlier]
            sessions, prefixes = (None if each is None else each[~is_outlier] for each in (sessions, prefixes))
        # NaN is sorted last.
        timed = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))].astype(np.int32)
        times.sort()
        times = times[: len(timed)]
        has_whole_minutes = bool(reading and _has_whole_minutes(times, reading))
    except AmbiguousError as error:
        raise InputError(f"{path}: {error}") from None

    remarks = reader.remarks
    if 0 < len(times) < len(inputs):
        remarks["have no time, so the rates leave them out"] = len(inputs) - len(times)
    if has_whole_minutes:
        times = spread_over_minutes(times)
        remarks["have a time without seconds, and are spread over their minute"] = len(times)
    if (unknown := outputs == 0).any():
        outputs[unknown] = assumed = (
            RequestLengths().output_tokens if unknown.all() else int(np.median(outputs[~unknown]))
        )
        remarks[f"have no `usage`, reply or `max_tokens`, so a reply of {assumed:,} tokens is assumed"] = unknown.sum()
    for feature, remark in LEFT_OUT.items():
        if count := np.count_nonzero(features & np.uint8(feature)):
            remarks[remark] = int(count)
    notes = [f"{each}." for each in skipped]
    notes += [f"{count:,} of {len(inputs):,} requests {remark}." for remark, count in remarks.items()]
    return Trace(
        path=path,
        source=source,
        fields=_fields(source, reader, reading),
        input_tokens=inputs,
        output_tokens=outputs,
        records=records,
        features=features,
        sort_keys=keys,
        times=times,
        timed=timed,
        has_whole_minutes=has_whole_minutes,
        sessions=sessions,
        prefixes=prefixes,
        tree=tree,
        shared_prefix_fraction=shared,
        skipped=skipped,
        notes=(*notes, *counter.notes()),
    )


def _check_readable(
    path: Path, source: TraceSource, reader: RowReader, requests: int, skipped: tuple[Skipped, ...]
) -> None:
    if not requests:
        raise InputError(_why_empty(path, skipped))
    if unread := next((each for each in skipped if each.reason == UNREADABLE_TIME and each.rows > requests), None):
        raise InputError(f"most times in {path} cannot be read, so its rate would be wrong. {unread}")
    if source.time not in (None, NO_TIMES) and not reader.clock.fields:
        raise InputError(f"no request in {path} has a time under {source.time!r}")
    if source.time_unit and not source.time and not reader.clock.fields:
        raise InputError(f"{path} has no times under a known name; name their field as `time` (--time)")


def _numbered_sessions(path: Path, source: TraceSource, columns: _Columns) -> Counts | None:
    if not source.session:
        return None
    hashes = np.frombuffer(columns.sessions, np.int64)
    if not hashes.any():
        raise InputError(f"no request in {path} has a session under {source.session!r}")
    # Hashes differ from one process to the next, so they must not decide the order.
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return np.where(hashes != 0, firsts.argsort().argsort()[inverse], NONE).astype(np.int32)


def _has_whole_minutes(times: Times, reading: TimeFormat) -> bool:
    if reading.lacks_seconds and len(times) > 1 and times[0] == times[-1]:
        return True
    return (reading.is_absolute or reading.unit == "s") and are_whole_minutes(times)


def _skipped_outliers(path: Path, source: TraceSource, records: NDArray[np.int32]) -> Skipped:
    line, _ = next(itertools.islice(read_records(path, source), int(records[0]), None))
    return Skipped("its time is years from those of the other rows", len(np.unique(records)), line)


def _fields(source: TraceSource, reader: RowReader, reading: TimeFormat | None) -> FieldsRead:
    given, generated = (" or ".join(map(" + ".join, reader.fields[what])) for what in ("input", "output"))
    return FieldsRead(
        time=" or ".join(reader.clock.fields) or None,
        time_unit=reading.unit if reading else None,
        input_tokens=given or None,
        output_tokens=generated or None,
        session=source.session,
    )


def _read_rows(path: Path, source: TraceSource, reader: RowReader, columns: _Columns) -> tuple[Skipped, ...]:
    reasons, first_lines = Counter[str](), dict[str, int]()
    for number, (line, record) in enumerate(read_records(path, source)):
        try:
            for row in reader.rows(record):
                columns.add(row, number)
                if source.session:
                    columns.sessions.append(reader.session(record))
        except (UnusableError, RecursionError) as error:
            reason = str(error) if isinstance(error, UnusableError) else "it is nested too deeply"
            reasons[reason] += 1
            first_lines.setdefault(reason, line)
            if not columns.records and number >= _MOST_SKIPPED_AT_START:
                break
        except AmbiguousError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if len(columns.records) > _MOST_REQUESTS:
            raise InputError(f"{path} has over {_MOST_REQUESTS:,} requests; keep its busiest days")
    columns.flush()
    return tuple(Skipped(reason, rows, first_lines[reason]) for reason, rows in reasons.most_common())


def _why_empty(path: Path, skipped: tuple[Skipped, ...]) -> str:
    if not skipped:
        return f"{path} has no requests"
    advice = f"; {FORMS}" if skipped[0].reason in (NOT_A_REQUEST, *NO_COUNT.values()) else ""
    if skipped[0].reason == UNREADABLE_TIME:
        advice = "; name another field as `time` under `workload.trace` (--time), or `none`"
    return f"{path} has no usable request. {skipped[0]}{advice}"
