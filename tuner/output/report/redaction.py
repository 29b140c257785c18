"""A report gets passed around, and an error or a log may quote a database's URL."""

from search_spaces.privacy.masking import mask
from tuner.output.text import printable


def redacted(text: str) -> str:
    return text and mask(printable(text))
