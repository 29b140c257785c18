"""One logged call of an API: the request, the response, and the record around them."""

from typing import Any, NamedTuple

from tuner.traces.bodies import SETTINGS_KEYS
from tuner.traces.cells import as_object, is_empty, look_up, nested, terms_of, token_count
from tuner.traces.columns import Columns, CountColumns, find_columns
from tuner.traces.messages import encoded, preamble_of, text_of, turns_of
from tuner.traces.rows import AmbiguousError, LoggedRequest, UnusableError

_FAILED = ("failure", "failed", "error", "errored")
_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens", "num_predict")
_KEYS_OF_A_REPLY = ("completion", "response", "output", "reply", "answer")
_MOST_REPLIES = 1024


# Adds up the tokens that a server reported. Each API splits them in its own way.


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


class ExchangePart(NamedTuple):
    prefix: str  # its path in the record, with a dot at its end
    content: dict[str, Any]
    columns: Columns

    def inside(self, key: str) -> "ExchangePart | None":
        content = as_object(self.content.get(key)) if key else None
        return ExchangePart(f"{self.prefix}{key}.", content, find_columns(tuple(content))) if content else None


def check_served(content: dict[str, Any], columns: Columns) -> None:
    """Raises UnusableError for a request that no model answered."""
    if not (columns.status or columns.error or columns.cache_hit):
        return
    status = str(content.get(columns.status)).strip().lower() if columns.status else ""
    has_failed = status in _FAILED or (len(status) == 3 and status.isdecimal() and status >= "400")
    if has_failed or (columns.error and _is_set(content.get(columns.error))):
        raise UnusableError("the request failed")
    if columns.cache_hit and "call_type" in content and _is_set(content.get(columns.cache_hit)):
        raise UnusableError("LiteLLM answered it from its own cache")


def _is_set(value: Any) -> bool:
    return bool(value) and not is_empty(value) and str(value).strip().lower() not in ("false", "0", "no", "{}")


class Exchange:
    def __init__(self, record: dict[str, Any], columns: Columns) -> None:
        self._record = ExchangePart("", record, columns)
        requests = [self._record]
        while (
            len(requests) < 3
            and requests[-1].columns.request
            and (inner := requests[-1].inside(requests[-1].columns.request))
        ):
            requests.append(inner)
        self._request = next((part for part in requests if part.columns.prompt), requests[-1])
        self._chunks = _chunks_of(record.get(columns.response)) if columns.response else []
        self._responses = self._find_responses() if columns.response else []
        self.parts = requests + self._responses

    def _find_responses(self) -> list[ExchangePart]:
        key = self._record.columns.response
        if self._chunks:
            with_usage = [chunk for chunk in self._chunks if chunk.get("usage")]
            return [ExchangePart(f"{key}.", chunk, find_columns(tuple(chunk))) for chunk in with_usage[-1:]]
        if not (response := self._record.inside(key)):
            return []
        inner = response.inside("body") or response.inside("message") or response.inside(response.columns.response)
        return [response, inner] if inner else [response]

    def reported(self, what: str) -> Count | None:
        """Returns the server's own count of "input" or "output" tokens."""
        for part in self.parts:
            usage = as_object(part.content[part.columns.usage]) if part.columns.usage else None
            if usage and (count := reported_count(usage, f"{part.prefix}{part.columns.usage}.", what)):
                return count
        counts = (reported_count(part.content, part.prefix, what) for part in self.parts)
        return next(filter(None, counts), None)

    @property
    def prompt_key(self) -> str:
        """The Responses API has its prompt under `input`, where many other logs have other things."""
        _, request, columns = self._request
        return columns.prompt or ("input" if request.get("model") and "input" in request else "")

    @property
    def may_be_for_embeddings(self) -> bool:
        _, request, columns = self._request
        is_plain = self.prompt_key == "input" and not (columns.system or columns.tools)
        return is_plain and not _are_messages("input", request["input"])

    @property
    def prompt_field(self) -> str:
        return self._request.prefix + self.prompt_key

    def prompts(self) -> list[bytes | list[int]]:
        """Returns each prompt as text or as token ids. A chat is written out as plain lines."""
        _, request, columns = self._request
        if not (key := self.prompt_key) or (given := request[key]) is None:
            return []
        preamble = preamble_of(request, columns)
        if _are_messages(key, given):
            turns = [(role, text_of(message)) for role, message in turns_of(given)]
            lines = "".join(f"{role}: {text}\n" for role, text in turns)
            return [encoded(f"{preamble}{lines}assistant:") if any(text for _, text in turns) else b""]
        batch = given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]
        if not all(isinstance(prompt, str | list) for prompt in batch):
            raise UnusableError("its prompt is neither text nor token ids")
        return [encoded(preamble + prompt) if prompt and isinstance(prompt, str) else prompt or b"" for prompt in batch]

    def logged(self, index: int) -> LoggedRequest:
        """Returns the request for one of the prompts that are text."""
        _, request, columns = self._request
        key, given = self.prompt_key, request[self.prompt_key]
        if _are_messages(key, given):
            return LoggedRequest(request, nested(given), True, columns.system, columns.tools)
        is_chat = key in ("input", "contents") or bool(preamble_of(request, columns))
        prompt = (given[index] if isinstance(given, list) and given else given) or ""
        return LoggedRequest(request, prompt, is_chat, columns.system, columns.tools)

    def replies_to_each(self, prompts: int) -> int:
        """Returns how many replies each prompt got, as `n` asks or as the response has them."""
        asked = self._setting(("n", "candidateCount"))[1]
        count = len(self._choices()) // prompts or (asked if type(asked) is int and asked > 0 else 1)
        if count > _MOST_REPLIES:
            raise UnusableError(f"it asks for over {_MOST_REPLIES:,} replies")
        return count

    def replies(self) -> list[bytes]:
        """Returns the text of each reply, with its reasoning and its calls of tools."""
        texts = list(map(text_of, self._choices())) or [self._only_reply()]
        return [encoded(text) for text in texts if text]

    def limit(self) -> Count | None:
        """Returns the most tokens that the request allows its reply."""
        field, limit = self._setting(_LIMITS)
        if is_empty(limit) or limit == -1:  # llama.cpp's and Ollama's "no limit"
            return None
        return Count(token_count(limit, "output"), (field,))

    def _setting(self, names: tuple[str, ...]) -> tuple[str, Any]:
        prefix, request, _ = self._request
        for name in names:
            if request.get(name):
                return prefix + name, request[name]
        for key in filter(request.__contains__, SETTINGS_KEYS):
            if name := next(filter(as_object(request[key]).get, names), ""):
                return f"{prefix}{key}.{name}", as_object(request[key])[name]
        return "", None

    def _choices(self) -> list[Any]:
        if self._chunks:
            pieces: dict[str, list[Any]] = {}
            for choice in (as_object(choice) for chunk in self._chunks for choice in chunk["choices"]):
                pieces.setdefault(str(choice.get("index")), []).append(choice.get("delta") or choice.get("text"))
            return list(pieces.values())
        for _, content, _ in self.parts:
            if isinstance(choices := content.get("choices") or content.get("candidates"), list):
                # A quiz has `choices` too, which are plain strings.
                return [choice.get("message") or choice for choice in choices if isinstance(choice, dict)]
        return []

    def _only_reply(self) -> str:
        for _, response, _ in reversed(self._responses):
            output = response.get("output") or response.get("response")
            if text := text_of(as_object(output).get("message") or output or response):
                return text
        values = [] if self._responses else map(self._record.content.get, _KEYS_OF_A_REPLY)
        return next((text_of(value) for value in values if value and isinstance(value, str | list | dict)), "")


def _are_messages(key: str, prompt: Any) -> bool:
    return "messages" in key.lower() or (isinstance(prompt, list) and bool(prompt) and isinstance(prompt[0], dict))


def _chunks_of(response: Any) -> list[dict[str, Any]]:
    """Returns the chunks of a response that was logged as it was streamed: a list of them, or server-sent events."""
    if isinstance(response, str) and response.startswith(("data:", "event:")):
        events = [nested(line[5:]) for line in response.split("\n") if line.startswith("data:")]
        if not (response := [event for event in events if isinstance(event, dict)]):
            return []
        if not isinstance(response[0].get("choices"), list):
            raise UnusableError("its response is a stream, and not in the form of OpenAI's completions")
    if not isinstance(response, list):
        return []
    return [chunk for chunk in response if isinstance(chunk, dict) and isinstance(chunk.get("choices"), list)]
