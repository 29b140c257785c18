"""Shows a study's owner the replies that differ most from the reference's. They never go into a file."""

from collections.abc import Iterator

from search_spaces.errors import InputError
from search_spaces.exam import Answer
from storage.trials import Measurement
from tuner.output.text import printable
from tuner.study.quality.answers import AnswerPair
from tuner.study.quality.replies import ReplyCheck
from tuner.study.result import StudyResult

_SHOWN = 3
_PROMPT_CHARACTERS = 400


def worst_replies(result: StudyResult, number: int) -> str:
    trial = result.facts[result.trial(number).number]
    if not result.problem:
        raise InputError(f"the backend {result.record.backend} is not installed here")
    check = ReplyCheck(result.problem, result.facts)
    examined = [result.trials[number].measurement, *(each for each in trial.measurements if each.is_under_load)]
    lines = [line for measurement in examined for line in _lines(check, measurement)]
    return printable("\n".join(lines or [f"trial {number} has no replies to compare with a reference's"]))


def _lines(check: ReplyCheck, measurement: Measurement) -> Iterator[str]:
    if (exam := measurement.exam) and exam.command_output:
        yield f"{exam.error}. Its output ended:\n{exam.command_output}\n"
    pairs = check.pairs(measurement)
    differing = [pair for pair in pairs if pair.is_unanswered or pair.found.text != pair.expected.text]
    if pairs and check.reference:
        when = "Under load, " * measurement.is_under_load
        yield f"{when}{len(differing)} of {len(pairs)} replies differ from those of trial {check.reference.number}.\n"
    for pair in sorted(differing, key=_badness, reverse=True)[:_SHOWN]:
        request = pair.question.forms[pair.expected.form]
        yield f"Request    {'…' * (len(request) > _PROMPT_CHARACTERS)}{request[-_PROMPT_CHARACTERS:]}"
        yield f"Reference  {_text(pair.expected)}"
        yield f"This trial {_text(pair.found)}"
        yield "" if pair.divergence is None else f"Divergence {pair.divergence:.3g}\n"


def _badness(pair: AnswerPair) -> tuple[bool, float, int]:
    return pair.is_unanswered, pair.divergence or 0, -pair.agreement[0]


def _text(answer: Answer) -> str:
    return f"({answer.error})" if answer.error else repr(answer.text)
