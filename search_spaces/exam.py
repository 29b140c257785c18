"""The prompts by which a server's quality is judged, and what it answered. Both may be private, like `Arrival.text`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# Stand for the server's address and its name for the model in the user's test. No argument can hold a NUL.
URL, MODEL = "\0url", "\0model"


@dataclass(frozen=True)
class Question:
    # The request as JSON, in OpenAI's form. Our own have a plain completion too, for a server that takes no chats.
    forms: tuple[str, ...] = field(repr=False)
    input_tokens: int
    reply_tokens: int
    is_users: bool = False


@dataclass(frozen=True)
class Answer:
    """A greedy reply."""

    form: int = 0  # the index of the form that the server took
    error: str | None = None  # in our own words, which continue "the request got"
    reasoning: str = field(default="", repr=False)
    content: str = field(default="", repr=False)
    calls: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # each tool's name and arguments
    # Only where the server gives log-probabilities: each token, and the likeliest ones in its place.
    tokens: tuple[str, ...] = field(default=(), repr=False)
    likeliest: tuple[dict[str, float], ...] = field(default=(), repr=False)

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.reasoning, self.content, *map(" ".join, self.calls)]))


@dataclass(frozen=True)
class ExamRequest:
    questions: tuple[Question, ...]
    at_once: int  # how many requests are kept in flight; questions are sent again to make up the number
    seconds: float  # for all the questions
    asks_twice: bool = False  # for a reference, if it gives no log-probabilities
    command: tuple[str, ...] = ()  # the user's own test
    command_folder: str = ""
    command_seconds: float = 0

    @property
    def most_seconds(self) -> float:
        return self.seconds + self.command_seconds


@dataclass(frozen=True)
class Exam:
    seconds: float = 0
    answers: tuple[Answer, ...] = ()  # one for each question
    second_answers: tuple[Answer, ...] = ()  # they show how well a reference agrees with itself
    score: float | None = None  # of the user's test
    error: str | None = None  # why there are no answers, or no score
    command_output: str = field(default="", repr=False)  # its end, if the test failed

    @property
    def has_answers(self) -> bool:
        return any(not answer.error for answer in self.answers)

    @staticmethod
    def from_json(content: Mapping[str, Any]) -> "Exam":
        from pydantic import TypeAdapter  # the load client imports this module, and has no use for it

        return TypeAdapter(Exam).validate_python(content)
