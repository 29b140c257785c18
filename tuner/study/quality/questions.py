"""Chooses the prompts of a study's exam: the user's own where there are any, and else ours."""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from compile_backends.base.interface import Backend
from search_spaces.errors import FieldError, InputError
from search_spaces.exam import Question
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.traffic import Arrival
from search_spaces.workload import TraceSource
from tuner.traces.tokens import load_tokenizer

_COUNT = 16
_REPLY_TOKENS = 32
_STRUCTURED_REPLY_TOKENS = 192  # a call of a tool has to reach its end
_TEMPLATE_TOKENS = 64  # allowed for a chat template
_SHORTEST_CHAT = 160  # a shorter context gets plain completions
_LONG_SHARES = (1, 0.9, 0.6)  # of the workload's longest prompt
_LONGEST_MADE_UP = 8192
_TOKENS_PER_WORD = 1.4  # where there is no tokenizer

_SHORT = (
    "Why is the sky blue?",
    "How do I boil an egg?",
    "Write a Python function that reverses a list.",
    "What is 17 times 6? Show the steps.",
    "Describe a harbour at dawn.",
    "Translate into French: the train leaves at noon.",
    "Name three causes of inflation.",
    "Write a short email that moves a meeting to Friday.",
    "How does a vaccine work?",
    "Give a SQL query that counts orders by customer.",
    "Who built the pyramids, and why?",
    "Tell a story about a lost key.",
    "What should I pack for a winter hike?",
    "Explain recursion to a child.",
    "List the planets in order.",
    "Compare tea and coffee.",
)
_COLOURS = ("red", "blue", "green", "black", "white", "brown", "grey", "pink")
_THINGS = ("lamp", "book", "chair", "coat", "cup", "clock", "knife", "map", "rope", "shoe", "bell", "hat")
_PLACES = ("kitchen", "garden", "attic", "cellar", "office", "garage", "hall", "barn", "boat", "shop")


def questions_for(definition: StudyDefinition, backend: Backend, folder: Path) -> tuple[Question, ...]:
    """Empty for a backend that generates no text."""
    model, workload, quality = backend.subject.model, definition.workload, definition.quality
    if not quality.enabled or not backend.answers or (backend.needs_model and not (model and model.has_tokenizer)):
        return ()
    # An engine takes the model's whole context unless it is told less. Our own builds take just the workload's.
    context = backend.longest_context({}) if backend.always_served and not workload.max_context else workload.context
    if trace := TraceSource(file=quality.prompts) if quality.prompts else workload.trace:
        from tuner.traces.real_requests import real_requests  # slow to import

        try:
            requests = real_requests(trace, folder, model, context, _COUNT, definition.seed)
        except InputError as error:
            raise FieldError(("quality", "prompts"), str(error)) from error
        if requests:
            return tuple(_of_users(request, context) for request in requests)
        if quality.prompts:
            fitting = f" that fits the context of {context:,} tokens" if context else ""
            raise FieldError(("quality", "prompts"), f"{quality.prompts} has no request with text{fitting}")
    tokenizer = load_tokenizer(model) if model and model.has_tokenizer else None

    def count(text: str) -> int:
        return len(tokenizer.encode(text)) if tokenizer else round(_TOKENS_PER_WORD * len(text.split()))

    return tuple(_our_own(workload.context, count))


def _of_users(request: Arrival, context: int | None) -> Question:
    body = request.body or json.dumps({"prompt": request.text})
    is_structured = not json.loads(body).keys().isdisjoint(("tools", "response_format"))
    wanted = _STRUCTURED_REPLY_TOKENS if is_structured else _REPLY_TOKENS
    room = context - request.input_tokens - _TEMPLATE_TOKENS if context else wanted
    # Where the context is nearly full, the reply that the log has is known to fit.
    return Question((body,), request.input_tokens, min(wanted, max(room, request.output_tokens)), is_users=True)


def _our_own(context: int, count: Callable[[str], int]) -> Iterator[Question]:
    is_chat = context >= _SHORTEST_CHAT
    reply = min(_REPLY_TOKENS, context // 2)
    room = min(context - reply - _TEMPLATE_TOKENS * is_chat, _LONGEST_MADE_UP)
    long = [_recall(int(room * share), count, seed) for seed, share in enumerate(_LONG_SHARES)] if is_chat else []
    for text in [*_SHORT[len(long) :], *long]:
        plain = f"Question: {text}\nAnswer:"
        forms = [{"messages": [{"role": "user", "content": text}]}] * is_chat + [{"prompt": plain}]
        if (tokens := count(plain)) <= room:
            yield Question(tuple(map(json.dumps, forms)), tokens, reply)


def _recall(tokens: int, count: Callable[[str], int], seed: int) -> str:
    """A prompt of nearly this length, whose answer lies at its start."""
    chance = random.Random(seed)

    def prompt(facts: Sequence[str]) -> str:
        return f"Anna hid the gold ring in a piano. {' '.join(facts)} Where is the gold ring, and who hid it?"

    facts = [
        f"The {chance.choice(_COLOURS)} {chance.choice(_THINGS)} is in the {chance.choice(_PLACES)}."
        for _ in range(tokens // 6)
    ]
    while facts and (length := count(f"Question: {prompt(facts)}\nAnswer:")) > tokens:
        facts = facts[: min(len(facts) - 1, len(facts) * tokens // length)]
    return prompt(facts)
