"""Asks a running server the questions of an exam, and runs the user's own test on it."""

import itertools
import json
import math
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from search_spaces.exam import MODEL, URL, Answer, Exam, ExamRequest, Question
from tuner.measure.private_output import mark_private
from tuner.measure.traffic.call import Fault, refused
from tuner.measure.traffic.http import Endpoint

_ALTERNATIVES = (10, 5, 0)  # how many likeliest tokens to ask for; servers differ in what they allow
_NEGLIGIBLE = math.log(0.002)  # only the first token below this probability is kept, since it bounds the others
_BUSY = (429, 503)
_BUSY_PAUSE_SECONDS = 0.2
_AT_ONCE_AGAIN = 4  # so that the second answers show what batching alone changes
_SCORE = re.compile(r'"score"\s*:\s*(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)\s*[,}]')
_READ_BYTES = 1 << 16
_KEPT_CHARACTERS = 2000
_SHELL_VARIABLES = "TUNER_SHELL_VARIABLES"
_ACTIVATED = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX")  # set for the backend's interpreter


def shell_variables(replaced: Iterable[str]) -> dict[str, str]:
    """The client runs with the server's variables. This one holds what they replace, for the user's test."""
    return {_SHELL_VARIABLES: json.dumps({name: os.environ.get(name) for name in (*replaced, *_ACTIVATED)})}


def examine(endpoint: Endpoint, request: ExamRequest) -> Exam:
    started = time.monotonic()
    if request.command or any(question.is_users for question in request.questions):
        mark_private()
    examiner = _Examiner(endpoint, started + request.seconds)
    exam = Exam(answers=examiner.ask_all(request.questions, request.at_once))
    if request.asks_twice and not any(answer.likeliest for answer in exam.answers):
        exam = replace(exam, second_answers=examiner.ask_all(request.questions, _AT_ONCE_AGAIN))
    if request.command:
        exam = _with_score(exam, request, endpoint, examiner.model)
    return replace(exam, seconds=time.monotonic() - started)


class _Examiner:
    def __init__(self, endpoint: Endpoint, deadline: float) -> None:
        self._endpoint = endpoint
        self._deadline = deadline
        self.model = endpoint.model_name()

    def ask_all(self, questions: Sequence[Question], at_once: int) -> tuple[Answer, ...]:
        # The copies go first, so that the server is full when the answers that count begin.
        numbered = list(enumerate(questions))
        copies = list(itertools.islice(itertools.cycle(numbered), max(0, at_once - len(questions))))
        with ThreadPoolExecutor(at_once) as threads:
            answers = tuple(threads.map(lambda pair: self._ask(*pair), [*copies, *numbered]))
        return answers[len(copies) :]

    def _ask(self, number: int, question: Question) -> Answer:
        """Takes the first variant of the request that the server accepts."""
        answer = Answer()
        for form, text in enumerate(question.forms):
            for body in self._variants(text, question.reply_tokens, streams_tools=number % 2 == 1):
                status, reply = self._post(body)
                if status == 200:
                    return _parsed(reply, form)
                if status is None and time.monotonic() >= self._deadline:
                    return Answer(error=Fault.TIMED_OUT.value)
                if status is None:  # a simple server may hang up on a chat, and take the next form
                    answer = Answer(error=Fault.BROKEN_CONNECTION.value)
                    break
                answer = Answer(error=refused(status))
        return answer

    def _variants(self, form: str, reply_tokens: int, *, streams_tools: bool) -> Iterator[dict[str, Any]]:
        body = json.loads(form) | {"model": self.model, "temperature": 0, "max_tokens": reply_tokens}
        body.pop("top_logprobs", None)
        body.pop("logprobs", None)
        if streams_tools and "tools" in body:  # servers parse streamed calls by other code
            yield body | {"stream": True}
        for stream, count in itertools.product((False, True), _ALTERNATIVES):
            asked = {"logprobs": True, "top_logprobs": count} if "messages" in body else {"logprobs": count}
            yield body | {"stream": stream} | (asked if count else {})

    def _post(self, body: Mapping[str, Any]) -> tuple[int | None, bytes]:
        path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        while (left := self._deadline - time.monotonic()) > 0:
            status, reply = self._endpoint.fetch(path, body, left)
            if status not in _BUSY:
                return status, reply
            time.sleep(_BUSY_PAUSE_SECONDS)
        return None, b""


def _parsed(reply: bytes, form: int) -> Answer:
    """Takes a whole reply, or the events of a streamed one."""
    text = reply.decode(errors="replace")
    lines = [line[5:].strip() for line in text.split("\n") if line.startswith("data:")]
    try:
        events = [json.loads(each) for each in lines or [text] if each != "[DONE]"]
        if any(event.get("error") for event in events):
            return Answer(error=Fault.SERVER_ERROR.value)
        choices = [choice for event in events for choice in event.get("choices", ())]
        if not choices:
            return Answer(error=Fault.MALFORMED.value)
        messages = [each.get("message") or each.get("delta") or {"content": each.get("text")} for each in choices]
        positions = [position for choice in choices for position in _positions(choice.get("logprobs") or {})]
        return Answer(
            form=form,
            reasoning="".join(each.get("reasoning") or each.get("reasoning_content") or "" for each in messages),
            content="".join(each.get("content") or "" for each in messages),
            calls=_calls(messages),
            tokens=tuple(token for token, _ in positions),
            likeliest=tuple(likeliest for _, likeliest in positions),
        )
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return Answer(error=Fault.MALFORMED.value)


def _calls(messages: Sequence[Mapping[str, Any]]) -> tuple[tuple[str, str], ...]:
    """A streamed call comes in pieces that have the same index."""
    found: dict[int, tuple[str, str]] = {}
    for message in messages:
        for place, call in enumerate(message.get("tool_calls") or ()):
            index, function = call.get("index", place), call.get("function") or {}
            name, arguments = found.get(index, ("", ""))
            found[index] = (name + (function.get("name") or ""), arguments + (function.get("arguments") or ""))
    return tuple(found.values())


def _positions(logprobs: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, float]]]:
    """Chats and completions have a form each. llama-server gives the chats' for both."""
    for position in logprobs.get("content") or ():
        listed = position.get("top_logprobs") or ()
        yield _spelling(position), likeliest_of([(_spelling(each), each["logprob"]) for each in listed])
    for token, listed in zip(logprobs.get("tokens") or (), logprobs.get("top_logprobs") or (), strict=False):
        yield str(token), likeliest_of(list((listed or {}).items()))


def _spelling(token: Mapping[str, Any]) -> str:
    """Parts of a character all have the same text, so only their bytes tell them apart."""
    return bytes(token["bytes"]).decode(errors="backslashreplace") if token.get("bytes") else str(token["token"])


def likeliest_of(listed: Sequence[tuple[str, float | None]]) -> dict[str, float]:
    finite = [(token, float(logprob)) for token, logprob in listed if logprob is not None and math.isfinite(logprob)]
    kept: dict[str, float] = {}
    for token, logprob in sorted(finite, key=lambda pair: -pair[1]):
        kept.setdefault(token, round(min(logprob, 0), 4))
        if logprob < _NEGLIGIBLE:
            break
    return kept


def _with_score(exam: Exam, request: ExamRequest, endpoint: Endpoint, model: str) -> Exam:
    url = f"http://{endpoint.host}:{endpoint.port}"
    arguments = [argument.replace(URL, url).replace(MODEL, model) for argument in request.command]
    restored = {**os.environ, **json.loads(os.environ.get(_SHELL_VARIABLES, "{}")), _SHELL_VARIABLES: None}
    variables = {name: value for name, value in restored.items() if value is not None}
    variables["OPENAI_API_KEY"] = os.fsdecode(endpoint.key or b"none")
    # Files, because a child of the test may keep a pipe open after the test has ended.
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
        try:
            code = subprocess.call(
                arguments,
                cwd=request.command_folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=errors,
                timeout=request.command_seconds,
            )
            problem = f"exited with code {code}" if code else None
        except subprocess.TimeoutExpired:
            problem = f"was stopped after {request.command_seconds:g} s (`timeouts.quality`)"
        except OSError as error:
            problem = f"cannot be started: {error.strerror}"
        for file in (printed, errors):
            file.seek(max(0, file.seek(0, os.SEEK_END) - _READ_BYTES))
        output, complaints = (endpoint.without_key(file.read()).decode(errors="replace") for file in (printed, errors))
    scores = list(map(float, _SCORE.findall(output)))
    if not problem and scores and math.isfinite(scores[-1]):
        return replace(exam, score=scores[-1])
    problem = problem or 'printed no {"score": NUMBER}'
    return replace(exam, error=f"quality.command {problem}", command_output=(output + complaints)[-_KEPT_CHARACTERS:])
