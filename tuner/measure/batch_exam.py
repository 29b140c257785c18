"""Puts an exam's questions to a backend that has no server, through its own worker."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from tokenizers import Tokenizer

from compile_backends.harness import Report
from search_spaces.exam import Answer, Exam, ExamRequest, Question
from search_spaces.traffic import Arrival
from tuner.measure.method import PreparedRun, Workplace
from tuner.measure.private_output import PRIVATE_FROM_HERE
from tuner.measure.traffic.exam import likeliest_of
from tuner.traces.tokens import TokenCounter


@contextmanager
def prepare(place: Workplace, request: ExamRequest) -> Iterator[PreparedRun]:
    backend, counter = place.backend, TokenCounter(place.backend.model)
    tokenizer, context = counter.tokenizer, backend.subject.workload.context
    assert tokenizer, "a study without a tokenizer has no questions"
    prompts = [_prompt(counter, question) for question in request.questions]
    lengths = [min(q.reply_tokens, context - len(ids)) for q, (_, ids) in zip(request.questions, prompts, strict=True)]
    asked = [number for number, (_, ids) in enumerate(prompts) if ids and lengths[number] > 0]
    private = [Arrival(q.input_tokens, q.reply_tokens, body=q.forms[0]) for q in request.questions if q.is_users]
    job = {"prompts": [prompts[number][1] for number in asked], "lengths": [lengths[number] for number in asked]}
    file = place.scratch / "answers.json"
    command = backend.answer_command(
        place.config, place.folders, job | {"mark": PRIVATE_FROM_HERE * bool(private)}, file
    )
    assert command, "a study has questions only if its backend can answer them"

    def read_report(_: str) -> Report:
        answers = [Answer(error="no room in the context")] * len(prompts)
        for number, reply in zip(asked, json.loads(file.read_text()), strict=True):
            answers[number] = _answer(tokenizer, prompts[number][0], reply)
        return Report(exam=asdict(Exam(answers=tuple(answers))))

    yield PreparedRun(command, read_report, is_timed=False, arrivals=private)


def _prompt(counter: TokenCounter, question: Question) -> tuple[int, list[int]]:
    """The first form that the model has a template for, and its tokens."""
    encoded = ((form, counter.prompt_ids(body)) for form, body in enumerate(question.forms))
    return next(((form, ids) for form, ids in encoded if ids), (0, []))


def text_tokens(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[int]:
    """A worker goes on past the end of the text, which is taken to be the first special token."""
    special = {number for number, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    return list(itertools.takewhile(lambda token: token not in special, tokens))


def _answer(tokenizer: Tokenizer, form: int, reply: Mapping[str, Sequence[Any]]) -> Answer:
    text = text_tokens(tokenizer, reply["tokens"])
    listed = reply["likeliest"][: len(text) + 1]
    return Answer(
        form=form,
        content=tokenizer.decode(text),
        tokens=tuple(map(str, reply["tokens"][: len(listed)])),
        likeliest=tuple(likeliest_of([(str(token), logprob) for token, logprob in each]) for each in listed),
    )
