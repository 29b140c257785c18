"""Counts the tokens of a trace's text, and finds a model's tokenizer."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

from search_spaces.errors import InputError
from search_spaces.model import hub as model_hub
from search_spaces.model.files import TOKENIZER
from search_spaces.model.source import ModelSource
from tuner.traces.rows import TEMPLATE_TOKENS

_BYTES_PER_TOKEN = 4  # typical of English
_TOKENS_OF_A_TURN = 3  # what a chat template adds to each message, beyond its role
_MOST_TOKENIZED_BYTES = 8 << 20  # a few seconds' work


class TokenCounter:
    """Tokenizes the first few megabytes of text, and estimates the rest from the bytes per token of those."""

    def __init__(self, model: ModelSource | None) -> None:
        self._model = model
        self._bytes = self._tokens = 0
        self._estimated = False

    @functools.cached_property
    def tokenizer(self) -> Tokenizer | None:
        """It is loaded on first use, since most traces have no text."""
        return load_tokenizer(self._model) if self._model else None

    def count(self, texts: Sequence[bytes]) -> list[int]:
        if texts and self._bytes < _MOST_TOKENIZED_BYTES and self.tokenizer:
            counts = exact_counts(self.tokenizer, texts)
            self._bytes += sum(map(len, texts))
            self._tokens += sum(counts)
            return counts
        self._estimated |= bool(texts)
        bytes_per_token = self._bytes / self._tokens if self._tokens else _BYTES_PER_TOKEN
        return [max(1, round(len(text) / bytes_per_token)) for text in texts]

    def prompt_tokens(self, text: bytes, body: str) -> int | None:
        """Returns the length of a request's prompt as a server will count it, or None without a tokenizer."""
        if not self.tokenizer:
            return None
        messages = len(json.loads(body).get("messages", ()))
        return exact_counts(self.tokenizer, [text])[0] + (messages and TEMPLATE_TOKENS + _TOKENS_OF_A_TURN * messages)

    def notes(self) -> list[str]:
        if not self._estimated:
            return []
        if not self._tokens:
            return [
                f"Lengths of text are estimates, at {_BYTES_PER_TOKEN} bytes a token; a model's tokenizer counts them."
            ]
        return [
            f"The first {self._bytes >> 20} MiB of text were tokenized. The lengths of the rest are estimates,"
            f" at the same {self._bytes / self._tokens:.2f} bytes a token."
        ]


def exact_counts(tokenizer: Tokenizer, texts: Sequence[bytes]) -> list[int]:
    return [max(1, len(encoding)) for encoding in tokenizer.encode_batch_fast([text.decode() for text in texts])]


def load_tokenizer(model: ModelSource) -> Tokenizer | None:
    """Returns None if the model has no tokenizer. Downloads no weights."""
    on_hub = model.revision and model.has_tokenizer
    folder = model_hub.download(model.location, str(model.revision), [TOKENIZER]) if on_hub else Path(model.location)
    if not (folder / TOKENIZER).is_file():
        return None
    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"cannot read the {TOKENIZER} of {model.location}: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
