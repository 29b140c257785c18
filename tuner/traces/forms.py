"""Turns the records of each form of trace into rows. A record's keys tell which form it has."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from search_spaces.workload import TraceSource
from tuner.traces.cells import NO_COUNT, as_object, is_empty, look_up, nested, token_count
from tuner.traces.clock import Clock
from tuner.traces.columns import Columns, find_columns
from tuner.traces.exchange import Count, Exchange, ExchangePart, check_served, named_count, reported_count
from tuner.traces.messages import encoded, preamble_of, role_of, text_of, turns_of
from tuner.traces.prefixes import BLOCK_TOKENS
from tuner.traces.rows import TEMPLATE_TOKENS, AmbiguousError, LoggedRequest, Row, UnusableError

NOT_A_REQUEST = "it has no token counts, prompt, messages or conversation"
NO_TIMES = "none"  # as the name of the field of times, it leaves them out
_TOTALS = ("total", "totals", "grand total", "sum")
_KEYS_OF_A_REQUEST = {"usage", "response", "choices", "max_tokens", "max_completion_tokens"}
_MOST_TURNS = 2000  # each turn repeats all before it, so the work grows with the square of this
_LEAST_BYTES_PER_TOKEN = 1.5


class RowReader:
    def __init__(self, source: TraceSource) -> None:
        self._source = source
        self._names_counts = bool(source.input_tokens or source.output_tokens)
        self._made_up_ids = itertools.count(1 << 48)  # far from any id in a log
        self.clock = Clock(source.time_unit)
        self.remarks = Counter[str]()  # how many requests each remark applies to
        # For "input" and "output", each sum of fields that gave a count. A dict keeps their order.
        self.fields: dict[str, dict[tuple[str, ...], None]] = {"input": {}, "output": {}}

    def rows(self, record: Any) -> Iterator[Row]:
        """Raises UnusableError if the record has to be skipped."""
        if type(record) is str and (record := nested(record)) is None:
            raise UnusableError("it is not valid JSON")
        if type(record) is not dict:
            raise record if isinstance(record, UnusableError) else UnusableError("it is not a JSON object")
        columns = find_columns(tuple(record))
        if columns.request_count:
            _refuse_sums(columns.request_count, record)
        has_counts = self._names_counts or columns.input.name or columns.output.name
        if not has_counts and _is_finished_chat(record):
            yield from self._conversation(record, columns, "messages")
        elif not has_counts and columns.conversation and not columns.prompt:
            yield from self._conversation(record, columns, columns.conversation)
        elif columns.prompt or not (columns.input.name or columns.block_ids or self._is_only_named(columns)):
            yield from self._logged_request(record, columns)
        else:
            yield self._lengths(record, columns)

    def session(self, record: Any) -> int:
        """Returns a number that is equal within a conversation, or 0 if the record names none."""
        if not self._source.session or type(record := nested(record) if type(record) is str else record) is not dict:
            return 0
        place = look_up(record, self._source.session)
        return hash(str(place.value)) | 1 if place and not is_empty(place.value) else 0

    def _is_only_named(self, columns: Columns) -> bool:
        """True if both counts are named, and the record holds no request or response to look into."""
        return bool(self._source.input_tokens and self._source.output_tokens) and not (
            columns.request or columns.response
        )

    def _lengths(self, record: dict[str, Any], columns: Columns) -> Row:
        """Reads a record that has counts and no text, as those of Azure, BurstGPT and Mooncake do."""
        check_served(record, columns)
        if columns.has_plain_counts and not self._names_counts:
            input_tokens = token_count(record[columns.input.name], "input")
            output_tokens = token_count(record[columns.output.name], "output")
            self.fields["input"][columns.input.name,] = self.fields["output"][columns.output.name,] = None
        else:
            input_tokens, output_tokens = (
                self._take(self._named(record, what) or reported_count(record, "", what), what)
                or token_count(None, what)
                for what in ("input", "output")
            )
        block_ids: tuple[int | str, ...] = ()
        if columns.block_ids and not is_empty(ids := record[columns.block_ids]):
            if not isinstance(ids := nested(ids), list) or not set(map(type, ids)) <= {int, float, str}:
                raise UnusableError("its hash_ids are not a list of ids")
            block_ids = tuple(ids)
        return Row(self._time(record, columns), input_tokens, output_tokens, block_ids)

    def _named(self, record: dict[str, Any], what: str) -> Count | None:
        name = self._source.input_tokens if what == "input" else self._source.output_tokens
        return named_count(record, name, what) if name else None

    def _take(self, count: Count | None, what: str) -> int:
        if not count:
            return 0
        self.fields[what][count.fields] = None
        return count.tokens

    def _time(self, record: dict[str, Any], columns: Columns, inner: list[ExchangePart] | None = None) -> float:
        """Returns NaN if the record has no time."""
        time = math.nan
        if not (name := self._source.time):
            time = self.clock.read(record, columns, "")
            # In a batch's output, `created` tells when the provider got round to a request.
            if inner and math.isnan(time) and "custom_id" not in record:
                times = (self.clock.read(content, columns, prefix) for prefix, content, columns in inner)
                time = next((time for time in times if not math.isnan(time)), math.nan)
        elif name != NO_TIMES and (place := look_up(record, name)):
            time = self.clock.read_named(place)
        if math.isnan(time) and not columns.prompt and any(map(_is_total, record.values())):
            raise UnusableError("it is a row of totals")
        return time

    def _conversation(self, record: dict[str, Any], columns: Columns, key: str) -> Iterator[Row]:
        """Reads ShareGPT's form. Each of the assistant's turns is a request, whose prompt is all that came before."""
        turns = turns_of(record[key])
        if len(turns) > _MOST_TURNS:
            raise UnusableError(f"it has over {_MOST_TURNS:,} turns")
        time = self._time(record, columns)
        history = encoded(preamble_of(record, columns))
        asked = False
        requests = 0
        messages = [message for _, message in turns]
        for turn, (role, message) in enumerate(turns):
            if role == "assistant" and asked and (reply := text_of(message)):
                requests += 1
                logged = LoggedRequest(
                    record, messages[:turn], True, columns.system, columns.tools, keeps_reasoning=False
                )
                yield Row(time, 0, 0, (), history + b"assistant:", encoded(reply), logged)
            asked = role not in ("assistant", "system")
            # Chat templates leave out the reasoning of earlier turns.
            history += encoded(f"{role}: {text_of(message, with_reasoning=False)}\n")
        if not requests:
            raise UnusableError("it has no question followed by a reply")
        self.fields["input"][f"the text of {key}",] = self.fields["output"][f"the text of {key}",] = None
        if requests > 1:
            self.remarks["are turns of longer conversations, each with the turns before it as its prompt"] += requests

    def _logged_request(self, record: dict[str, Any], columns: Columns) -> Iterator[Row]:
        """Reads a call of an API, with whatever the log has kept of it. Each reply is a request."""
        exchange = Exchange(record, columns)
        for _, content, its_columns in exchange.parts:
            check_served(content, its_columns)
        given = self._named(record, "input") or exchange.reported("input")
        generated = self._named(record, "output") or exchange.reported("output")
        try:
            prompts = exchange.prompts()
        except UnusableError:
            if not (given and generated):
                raise
            prompts = []  # such as the {} that LiteLLM logs in place of messages
        if not any(prompts) and not (given and generated):
            if given or generated:
                raise UnusableError(NO_COUNT["output" if given else "input"])
            raise UnusableError("its prompt is empty" if prompts else NOT_A_REQUEST)
        has_request = bool(prompts)
        prompts = prompts or [b""]
        each = exchange.replies_to_each(len(prompts))
        count = each * len(prompts)
        replies = [] if generated else exchange.replies()
        limit = None if generated or replies else exchange.limit()
        if exchange.may_be_for_embeddings and not (generated or replies or limit):
            raise UnusableError("it has an `input` and no reply, as a call for embeddings does, which is not measured")
        time = self._time(record, columns, exchange.parts[1:])

        # The server's counts are sums over a batch of prompts, and over all replies.
        input_tokens = -(-self._take(given, "input") // len(prompts))
        output_tokens = -(-self._take(generated, "output") // count) or self._take(limit, "output")
        if not given:
            self.fields["input"][f"the text of {exchange.prompt_field}",] = None
        if replies:
            self.fields["output"]["the text of the reply",] = None
        if limit:
            self.remarks["have no `usage` or reply, so their `max_tokens` is taken as the reply's length"] += count
        if each > 1:
            self.remarks["are one of several replies to a prompt (`n`), which they share"] += count
        next_reply = itertools.cycle(replies)
        for index, prompt in enumerate(prompts):
            if row := self._row(time, prompt, input_tokens, output_tokens, each):
                row = row._replace(logged=exchange.logged(index)) if has_request and isinstance(prompt, bytes) else row
                yield from (row._replace(reply=next(next_reply)) for _ in range(each)) if replies else [row] * each

    def _row(self, time: float, prompt: bytes | list[int], given: int, generated: int, copies: int) -> Row | None:
        """`given` and `generated` are the log's counts, or 0. Returns None for an empty prompt."""
        if isinstance(prompt, list):
            given = len(prompt)
        elif prompt and len(prompt) >= _LEAST_BYTES_PER_TOKEN * (given - TEMPLATE_TOKENS):
            return Row(time, given, generated, (), prompt)
        elif prompt:
            self.remarks["have too little text for their `usage`, so only their lengths are used"] += copies
        shared_blocks = (next(self._made_up_ids),) * -(-given // BLOCK_TOKENS) if copies > 1 else ()
        return Row(time, given, generated, shared_blocks) if given else None


def _is_finished_chat(record: dict[str, Any]) -> bool:
    """Data sets keep conversations under `messages` too. Unlike a request, those end with the assistant's reply."""
    if "messages" not in record or record.keys() & _KEYS_OF_A_REQUEST:
        return False
    messages = nested(record["messages"])
    return isinstance(messages, list) and bool(messages) and role_of(as_object(messages[-1])) == "assistant"


def _refuse_sums(name: str, record: dict[str, Any]) -> None:
    """A provider's export of usage has a row for each minute or day."""
    count = str(record[name]).removesuffix(".0")
    if count.isdecimal() and count.lstrip("0") not in ("", "1") and not any(map(_is_total, record.values())):
        raise AmbiguousError(f"its rows are sums of several requests, by {name!r}; use a log with a row for each")


def _is_total(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) < 20 and cell.lower() in _TOTALS
