"""Counts the tokens of a trace's text, and finds a model's tokenizer."""

import functools
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

from compile_backends.runtime.serving.chat import ChatTemplate
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.schema import Message, Tool
from search_spaces.errors import InputError
from search_spaces.model import hub as model_hub
from search_spaces.model.files import TEXT_FILES, TOKENIZER
from search_spaces.model.source import ModelSource
from tuner.traces.bodies import is_chat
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

    @functools.cached_property
    def _template(self) -> ChatTemplate | None:
        if not (self._model and self.tokenizer):
            return None
        try:
            if self._model.gguf:
                with tempfile.TemporaryDirectory() as folder:
                    Path(folder, "tokenizer_config.json").write_text(json.dumps(self._model.gguf_tokenizer_config()))
                    return ChatTemplate(Path(folder))
            return ChatTemplate(_folder_with(self._model, [name for name in TEXT_FILES if name in self._model.files]))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"cannot read the chat template of {self._model.location}: {error}") from error

    @property
    def lacks_chat_template(self) -> bool:
        """False if the model's files are unknown."""
        return self._template is not None and not self._template.exists

    def prompt_tokens(self, text: bytes, body: str | None) -> int | None:
        """Returns the length of a request's prompt as a server will count it, or None without a tokenizer."""
        if not (self.tokenizer and self._template):
            return None
        if not is_chat(body):
            return exact_counts(self.tokenizer, [text])[0]
        if ids := self.prompt_ids(body or ""):
            return len(ids)
        turns = len(json.loads(body or "")["messages"])  # the server may have another template
        return exact_counts(self.tokenizer, [text])[0] + TEMPLATE_TOKENS + _TOKENS_OF_A_TURN * turns

    def prompt_ids(self, body: str) -> list[int]:
        """Returns the tokens of a request's prompt. Empty if the model's own template cannot render it."""
        if not (self.tokenizer and self._template):
            return []
        request = json.loads(body)
        if not is_chat(body):
            return list(self.tokenizer.encode(request["prompt"]).ids)
        try:
            messages = list(map(Message.model_validate, request["messages"]))
            tools = list(map(Tool.model_validate, request.get("tools", ())))
            prompt = self._template.render(messages, request.get("chat_template_kwargs", {}), tools)
        except (RequestError, ValueError):
            return []
        return list(self.tokenizer.encode(prompt, add_special_tokens=False).ids)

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


def _folder_with(model: ModelSource, names: list[str]) -> Path:
    on_hub = model.revision and model.has_tokenizer
    return model_hub.download(model.location, str(model.revision), names) if on_hub else Path(model.location)


def load_tokenizer(model: ModelSource) -> Tokenizer | None:
    """Returns None if the model has no tokenizer. Downloads no weights."""
    if model.gguf:
        return Tokenizer.from_str(text) if (text := model.gguf_tokenizer()) else None
    folder = _folder_with(model, [TOKENIZER])
    if not (folder / TOKENIZER).is_file():
        return None
    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"cannot read the {TOKENIZER} of {model.location}: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
