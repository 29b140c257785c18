"""Holds any engine to a study's default limits of quality, with the study's own prompts, text and formula."""

import math
import statistics
from dataclasses import dataclass

from benchmarks.direct import Direct
from benchmarks.speed.contenders import Ours, panels
from benchmarks.speed.peer_worker import Engine
from search_spaces.exam import Answer
from tuner.measure.batch_exam import text_tokens
from tuner.measure.traffic.exam import likeliest_of
from tuner.study.quality.answers import AnswerPair
from tuner.study.quality.text import quality_windows
from tuner.traces.tokens import TokenCounter

CONTEXT = 512  # of the perplexity's windows


@dataclass(frozen=True)
class Grade:
    divergence: float
    perplexity_increase: float
    passes: bool

    def __str__(self) -> str:
        figures = f"divergence {self.divergence:.4f}, perplexity {self.perplexity_increase:+.1%}"
        return f"{figures}: {'passes' if self.passes else 'fails'}"


class Gate:
    """The reference is our engine in fp16. Up to where an engine's reply would part from its own, both see one text."""

    def __init__(self, model: str, prompt: int, length: int) -> None:
        """The questions depend on the workload."""
        problem = Direct.of({}, model=model, workload={"input_tokens": prompt, "output_tokens": length}).problem
        self._limits = problem.definition.limits
        self._questions = problem.record.questions
        self._windows = quality_windows(
            problem.definition.quality, problem.record.model, problem.backend.subject.folder
        )
        counter = TokenCounter(problem.record.model)
        prompts = [counter.prompt_ids(question.forms[0]) for question in self._questions]
        reference = Ours(model, {**panels(), "dtype": "fp16"}, len(prompts), CONTEXT)
        self._chats = []
        for asked, reply in zip(prompts, reference.generate(prompts, self._questions[0].reply_tokens), strict=True):
            end = len(text_tokens(counter.tokenizer, reply)) + 1
            self._chats.append((asked + reply[:end], len(asked)))
        self._answers = self._answers_of(reference)
        self._perplexity = self._perplexity_of(reference)

    def grade(self, engine: Engine) -> Grade:
        pairs = map(AnswerPair, self._questions, self._answers, self._answers_of(engine))
        divergence = statistics.fmean(pair.divergence for pair in pairs)
        increase = self._perplexity_of(engine) / self._perplexity - 1
        passes = divergence <= self._limits.divergence and increase <= self._limits.perplexity_increase
        return Grade(divergence, increase, passes)

    def _answers_of(self, engine: Engine) -> list[Answer]:
        replies = ([each["likeliest"] for each in engine.predictions(*chat)] for chat in self._chats)
        return [
            Answer(tokens=tuple(listed[0][0] for listed in reply), likeliest=tuple(map(likeliest_of, reply)))
            for reply in replies
        ]

    def _perplexity_of(self, engine: Engine) -> float:
        logs = [each["own"] for window in self._windows for each in engine.predictions(window, 1)]
        return math.exp(-statistics.fmean(logs))
