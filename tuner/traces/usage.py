"""Adds up the tokens that a server reported. Each API splits them in its own way."""

from typing import Any, NamedTuple

from tuner.traces.cells import as_object, is_empty, token_count
from tuner.traces.columns import Columns, CountColumns, find_columns
from tuner.traces.paths import look_up, terms_of
from tuner.traces.rows import AmbiguousError, UnusableError


class Count(NamedTuple):
    tokens: int
    fields: tuple[str, ...]  # the paths of the fields whose sum it is


def reported_count(usage: dict[str, Any], prefix: str, what: str) -> Count | None:
    """Returns all the "input" or "output" tokens in the object at the path `prefix`, or None if it has no count."""
    columns = find_columns(tuple(usage))
    side = columns.input if what == "input" else columns.output
    if columns.has_plain_counts:
        value = usage[side.name]
        return None if is_empty(value) else Count(token_count(value, what), (prefix + side.name,))
    if all(is_empty(usage.get(name)) for name in (side.name, *side.apart) if name):
        return None
    count = _sum(usage, prefix, columns, side, what)
    if side.subtotal and _subtotal(usage, side, what) > count.tokens:
        whole, part = count.fields[0], _subtotal_path(prefix, side)
        raise AmbiguousError(
            f"{part} is more than {whole}, which usually includes it; say what to count with"
            f" `{what}_tokens` under `workload.trace`, as in --{what}-tokens '{whole} + {part}'"
        )
    token_count(count.tokens, what)
    return count


def named_count(record: dict[str, Any], name: str, what: str) -> Count:
    """A single field brings along those that its API is known to count apart from it. A sum is taken as it is."""
    terms = terms_of(name)
    places = [place for term in terms if (place := look_up(record, term)) and not is_empty(place.value)]
    if not places:
        raise UnusableError(f"it has no value under {name!r}")
    holder, key, prefix = places[0]
    columns = find_columns(tuple(holder))
    side = columns.input if what == "input" else columns.output
    if len(terms) == 1 and side.name == key:
        count = _sum(holder, prefix, columns, side, what)
    else:
        count = Count(sum(token_count(place.value, what, least=0) for place in places), terms)
    token_count(count.tokens, what)
    return count


def _sum(usage: dict[str, Any], prefix: str, columns: Columns, side: CountColumns, what: str) -> Count:
    def total_of(*names: str) -> int:
        return sum([_count(usage[name], what) for name in names if name])

    names = [side.name, *side.apart] if side.name else [*side.apart]
    if side.maybe_apart and total_of(*side.maybe_apart) > total_of(side.name):
        names += side.maybe_apart
    count = Count(total_of(*names), tuple([prefix + name for name in names]))
    if side.subtotal and columns.total_tokens and (subtotal := _subtotal(usage, side, what)):
        unexplained = total_of(columns.total_tokens) - total_of(columns.input.name, columns.output.name)
        both = _subtotal(usage, columns.input, what) + _subtotal(usage, columns.output, what)
        if unexplained in (subtotal, both):
            return Count(count.tokens + subtotal, (*count.fields, _subtotal_path(prefix, side)))
    return count


def _subtotal(usage: dict[str, Any], side: CountColumns, what: str) -> int:
    value = usage.get(side.subtotal) if side.subtotal else None
    return _count(as_object(value).get("reasoning_tokens") if _is_details(side) else value, what)


def _subtotal_path(prefix: str, side: CountColumns) -> str:
    return prefix + side.subtotal + (".reasoning_tokens" if _is_details(side) else "")


def _is_details(side: CountColumns) -> bool:
    return side.subtotal.lower().endswith("details")


def _count(value: Any, what: str) -> int:
    return 0 if is_empty(value) else token_count(value, what, least=0)
