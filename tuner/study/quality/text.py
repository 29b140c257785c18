"""The tokens that a study measures perplexity on."""

import io
import json
from importlib import resources
from pathlib import Path

from search_spaces.errors import FieldError, InputError
from search_spaces.model.files import TOKENIZER
from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import Quality
from tuner.traces.tokens import load_tokenizer

_WINDOW = 512  # tokens that are scored together
_CHARACTERS_PER_TOKEN = 32  # above any tokenizer's average; it limits how much of a large file is read


def quality_windows(quality: Quality, model: ModelSource | None, folder: Path) -> list[list[int]]:
    """Returns the text as windows of token ids, or an empty list if the model has no tokenizer."""
    text = _read_text(quality, folder)
    if not quality.enabled or not model or not model.has_tokenizer or not (tokenizer := load_tokenizer(model)):
        return []
    tokens = tokenizer.encode(text).ids[: quality.tokens]
    if len(tokens) < 2:
        raise FieldError(("quality", "text"), "has fewer than two tokens")
    if max(tokens) >= model.config.get("vocab_size", max(tokens) + 1):
        raise InputError(f"the tokenizer of {model.location} has more tokens than the config's vocab_size")
    size = max(2, min(_WINDOW, model.config.get("max_position_embeddings") or _WINDOW))
    return [tokens[start : start + size] for start in range(0, len(tokens) - 1, size)]


def has_tokenizer(model: ModelSource) -> bool:
    """Also answers for a folder of which only the config was read."""
    return model.has_tokenizer or Path(model.location, TOKENIZER).is_file()


def _read_text(quality: Quality, folder: Path) -> str:
    if not quality.text:
        return resources.files(__package__).joinpath("text.txt").read_text(encoding="utf-8")
    path = folder / Path(quality.text).expanduser()
    try:
        with path.open("rb") as data, io.TextIOWrapper(data, json.detect_encoding(data.peek(4))) as file:
            return file.read(quality.tokens * _CHARACTERS_PER_TOKEN)
    except OSError as error:
        raise FieldError(("quality", "text"), f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FieldError(("quality", "text"), f"{path} is not UTF-8 text; save it as UTF-8") from error
