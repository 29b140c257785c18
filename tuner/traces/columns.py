"""Finds out which column of a CSV, or key of a JSON object, holds what."""

import functools
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from search_spaces.workload import TIME_UNITS, TimeUnit

# Names are compared without case, spaces or punctuation. Where a record has several, the first one listed wins.
_TIMES = """
    timestamp timestampms timestamps arrivaltime arrivedat starttime datetime ts created createdat createtime
    startedat receivedat time timems times
""".split()  # noqa: SIM905
_MAY_BE_DURATIONS = ("time", "timems", "times")
_NAMES = {
    "date": "date day",
    "block_ids": "hashids",
    "conversation": "conversations conversation",
    "prompt": "messages prompt contents",
    "system": "system instructions systeminstruction",
    "tools": "tools functions toolconfig",
    "request": "body request requestbody inputbodyjson modelinput params",
    "response": "response responsebody outputbodyjson modeloutput result",
    "usage": "usage usagemetadata",
    "total_tokens": "totaltokens totaltokencount",
    "status": "statuscode status",
    "error": "error",
    "cache_hit": "cachehit",
    "request_count": "nummodelrequests numrequests nrequests requests requestcount apirequests totalrequests",
}
_INPUT = (
    "contexttokens requesttokens inputlength inputtokens prompttokens numprefilltokens prompttokencount"
    " inputtokencount promptevalcount"
)
_OUTPUT = (
    "generatedtokens responsetokens outputlength outputtokens completiontokens numdecodetokens candidatestokencount"
    " outputtokencount evalcount"
)
# Anthropic and Bedrock count these apart from the input. Gateways repeat them beside a `prompt_tokens` that has them.
_CACHED_APART = (
    "cachereadinputtokens cachecreationinputtokens cachewriteinputtokens cachereadinputtokencount"
    " cachewriteinputtokencount"
)
_CACHED = "cachedtokens cachedinputtokens cachereadtokens prompttokensdetailscachedtokens"
_REASONING = "reasoningtokens thinkingtokens completiontokensdetailsreasoningtokens"


class Form(Enum):
    """A kind of log that says something about the unit of its times."""

    AZURE = auto()
    BAILIAN = auto()
    IN_SECONDS = auto()  # BurstGPT and Vidur
    MOONCAKE = auto()
    OTHER = auto()
    UNKNOWN = auto()  # nothing is documented about this field


class TimeColumn(NamedTuple):
    name: str
    unit: TimeUnit | None = None  # as the name states it
    form: Form = Form.UNKNOWN
    may_be_duration: bool = False
    has_block_ids: bool = False  # without them, Mooncake's names may come from any tool


class CountColumns(NamedTuple):
    """Where a record keeps its input tokens, or its output tokens."""

    name: str
    apart: tuple[str, ...] = ()  # further tokens, which `name` never includes
    maybe_apart: tuple[str, ...] = ()  # `name` includes these, unless they are more than it
    subtotal: str = ""  # cached or reasoning tokens, which `name` includes unless the total shows otherwise


@dataclass(frozen=True, eq=False)
class Columns:
    """The name under which a record keeps each thing; empty if it has no such column."""

    time: TimeColumn
    input: CountColumns
    output: CountColumns
    date: str
    block_ids: str
    conversation: str
    prompt: str
    system: str
    tools: str
    request: str
    response: str
    usage: str
    total_tokens: str
    status: str
    error: str
    cache_hit: str
    request_count: str

    @functools.cached_property
    def has_plain_counts(self) -> bool:
        """True if two columns hold all the tokens."""
        return all(side.name and side == CountColumns(side.name) for side in (self.input, self.output))


@functools.lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@functools.lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...]) -> Columns:
    plain = {plain_name(name): name for name in names}

    def present(known: str) -> tuple[str, ...]:
        return tuple(plain[name] for name in known.split() if name in plain)

    def first(known: str) -> str:
        return next(iter(present(known)), "")

    found = {role: first(known) for role, known in _NAMES.items()}
    if "modelid" in plain and "schematype" in plain:  # Bedrock's invocation log
        found |= {"request": first("input"), "response": first("output")}
    cached = present(_CACHED_APART)
    includes_cached = plain_name(first(_INPUT)) == "prompttokens"
    return Columns(
        time=_find_time(names),
        input=CountColumns(
            first(_INPUT),
            apart=present("tooluseprompttokencount") + (() if includes_cached else cached),
            maybe_apart=cached if includes_cached else (),
            subtotal=first(_CACHED),
        ),
        output=CountColumns(
            first(_OUTPUT),
            apart=present("thoughtstokencount"),
            subtotal=first(f"{_REASONING} completiontokensdetails outputtokensdetails"),
        ),
        **found,
    )


def _find_time(names: tuple[str, ...]) -> TimeColumn:
    ranks = {name: _TIMES.index(stem) for name in names if (stem := _split_unit(name)[0]) in _TIMES}
    return time_column(min(ranks, key=ranks.__getitem__), names) if ranks else TimeColumn("")


@functools.lru_cache(maxsize=256)
def time_column(name: str, beside: tuple[str, ...]) -> TimeColumn:
    """What the name of a column of times, and the names beside it, say about it."""
    stem, unit = _split_unit(name)
    if stem not in _TIMES:
        return TimeColumn(name, unit)
    plain = set(map(plain_name, beside))
    if "parentchatid" in plain:
        form = Form.BAILIAN
    elif stem == "timestamp" and "inputlength" in plain:
        form = Form.MOONCAKE
    elif {stem, *plain} >= {"timestamp", "requesttokens"} or {stem, *plain} >= {"arrivedat", "numprefilltokens"}:
        form = Form.IN_SECONDS
    else:
        form = Form.AZURE if "contexttokens" in plain else Form.OTHER
    return TimeColumn(name, "ms" if stem.endswith("ms") else unit, form, stem in _MAY_BE_DURATIONS, "hashids" in plain)


def _split_unit(name: str) -> tuple[str, TimeUnit | None]:
    """Splits a name such as start_time_ms, startTimeMs or Start time (ms)."""
    words = [word.casefold() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+|\d+", name)]
    if words and words[-1] in TIME_UNITS:
        return "".join(words[:-1]), TIME_UNITS[words[-1]]
    return "".join(words), None
