"""`run.py generate`: one greedy completion."""

import functools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from compile_backends.runtime.serving.completion import Completion, JobQueue, Reader
from compile_backends.runtime.serving.engine import Capacity, Engine
from compile_backends.runtime.serving.text import Transcriber, load_tokenizer


def generate(
    folder: Path, serving: Mapping[str, Any], load: Callable[[Capacity], Engine], prompt: str, max_tokens: int
) -> None:
    tokenizer = load_tokenizer(folder)
    tokens = tokenizer.encode(prompt.encode(errors="replace").decode()).ids  # an argument may be any bytes
    context, tuned, positions = len(tokens) + max_tokens, serving["max_context"], serving["max_positions"]
    if not tokens:
        sys.exit("the prompt is empty")
    if max(tokens) >= serving["vocabulary"]:
        sys.exit(f"the tokenizer gives token {max(tokens)}, and the model has {serving['vocabulary']}")
    if context > max(tuned, positions):
        sys.exit(f"the prompt and the completion need {context} positions, and the model has {positions}")
    if context > tuned:
        print(f"{context} tokens exceed the tuned context of {tuned}, and may need more memory", file=sys.stderr)
    new_transcriber = functools.partial(Transcriber, tokenizer, tokens)
    completion = Completion(tokens, max_tokens, new_transcriber, serving["stop_tokens"])
    reader = Reader(completion)
    completion.listener = lambda: print(reader.read(), end="\n" if completion.finished else "", flush=True)
    (queue := JobQueue(1)).put([completion])
    load(Capacity(1, context)).run(queue)
