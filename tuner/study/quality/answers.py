"""Compares a config's answers with the reference's. docs/quality.md gives the method."""

import json
import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from search_spaces.exam import Answer, Question

_WORD = re.compile(r"[^\W\d_]{1,12}|\S")  # near enough to a token, for a server that names none
_END = ""
_LEAST_PROBABILITY = 1e-9
_LEAST_REST = 1e-3  # below this, what the listed tokens leave is mostly rounding


@dataclass(frozen=True)
class AnswerPair:
    """Up to the first token where two greedy replies part, both had the same context. Only that stretch compares."""

    question: Question
    expected: Answer
    found: Answer

    @property
    def is_unanswered(self) -> bool:
        return bool(self.found.error) or self.found.form != self.expected.form

    @property
    def divergence(self) -> float | None:
        """In nats a token. None without log-probabilities on both sides."""
        expected, found, each = self.expected, self.found, []
        positions = zip(expected.tokens, found.tokens, expected.likeliest, found.likeliest, strict=False)
        for token, other, likeliest, others in positions:
            if likeliest and others:
                each.append(kl_divergence(likeliest, others))
            if token != other:
                break
        return statistics.fmean(each) if each else None

    @property
    def agreement(self) -> tuple[int, bool]:
        """How many words the replies share before they part, and whether they do."""
        expected, found = ([*_WORD.findall(answer.text), _END] for answer in (self.expected, self.found))
        same = next((n for n, (word, other) in enumerate(zip(expected, found, strict=False)) if word != other), None)
        return (len(expected), False) if same is None else (same, True)


def pairs_of(questions: Sequence[Question], expected: Sequence[Answer], found: Sequence[Answer]) -> list[AnswerPair]:
    """Leaves out the questions that the reference could not answer, or took only in a plainer form."""
    return [
        AnswerPair(question, reference, answer)
        for question, reference, answer in zip(questions, expected, found, strict=False)
        if not reference.error and (answer.error or answer.form >= reference.form)
    ]


def kl_divergence(expected: Mapping[str, float], found: Mapping[str, float]) -> float:
    """From the log-probabilities of the likeliest tokens, with all others as one. So it errs low."""
    p = {token: math.exp(logprob) for token, logprob in expected.items()}
    q = {token: math.exp(found[token]) for token in p if token in found}
    left_of_p, left_of_q = 1 - sum(p[token] for token in q), max(1 - sum(q.values()), 0)
    for token in p.keys() - q.keys():  # one that is not listed is no likelier than the last that is
        q[token] = min(math.exp(min(found.values())), left_of_q * p[token] / max(left_of_p, p[token]))
    shares = [(p[token], q[token]) for token in p]
    shares.append((max(1 - sum(p.values()), _LEAST_REST), max(1 - sum(q.values()), _LEAST_REST)))
    # With these two terms each share's part is positive, even where rounding has kept the shares from adding up to 1.
    return sum(a * math.log(a / max(b, _LEAST_PROBABILITY)) - a + b for a, b in shares if a)


@dataclass(frozen=True)
class Agreement:
    words: int  # that were compared
    partings: int

    @staticmethod
    def of(pairs: Sequence[AnswerPair]) -> "Agreement":
        counted = [pair.agreement for pair in pairs]
        return Agreement(sum(same + parts for same, parts in counted), sum(parts for _, parts in counted))

    @property
    def share(self) -> float:
        return 1 - self.partings / self.words if self.words else 1.0

    def chance_at(self, share: float) -> float:
        """Of at least so many partings, if this were the true agreement."""
        fewer = (math.comb(self.words, n) * (1 - share) ** n * share ** (self.words - n) for n in range(self.partings))
        return 1 - sum(fewer)


def is_well_formed(question: Question, answer: Answer) -> bool | None:
    """Whether the answer calls tools as they are declared, or fits the asked format. None if neither was asked."""
    body = json.loads(question.forms[0])
    schemas = dict(_tools(body))
    wanted = body.get("response_format") or {}
    if calls := answer.calls[:-1] or answer.calls:  # the last of several may have been cut off
        return all(name in schemas and _fits(arguments, schemas[name]) for name, arguments in calls)
    if wanted.get("type") in ("json_object", "json_schema"):
        return _fits(answer.content, (wanted.get("json_schema") or {}).get("schema") or {"type": "object"})
    return False if schemas else None


def _tools(body: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for tool in body.get("tools") or ():
        if isinstance(function := tool.get("function"), dict):
            yield function.get("name", ""), function.get("parameters") or {}


def _fits(text: str, schema: Any) -> bool:
    import jsonschema  # slow to import, and most studies have no tools
    import referencing

    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return False
    try:
        # An empty registry, so that no `$ref` is fetched.
        return bool(jsonschema.Draft202012Validator(schema, registry=referencing.Registry()).is_valid(value))
    except Exception:  # the schema is at fault, in any of many ways, so parsing is all that can be asked
        return True
