"""Quotes a server's line that may hold a user's prompt.

A prompt may be printed cut, escaped, encoded or as token ids, so it is not searched for and removed. Instead only the
words of our own signatures are taken from the line and, where no prompt has them, sizes in bytes, places in source
files that exist, and the first words of an error.
"""

import builtins
import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

import re2

from compile_backends.base.signature import Signature
from compile_backends.registry import all_signatures
from search_spaces.privacy.prompt_texts import PromptTexts
from tuner.diagnosis import common, engines, gpu

_GAP = "…"
_LEFT_OUT = "the server's words are left out, since they may quote a prompt"
_ERROR = re.compile(r"\b((?:[A-Z][a-z]*){,8}(?:Error|Exception)|(?i:error|fatal|panic))(?::|$)(.*)")
_PLAIN_START = re.compile(r"(?: (?:[A-Za-z][a-z_-]{,23}|[A-Z_]{2,24})(?=$|[ ,.:])[,.]?){,12}")
_FRAME = re.compile(r'File "(/[^"]{1,300}\.py)", line (\d{1,6})')
_SIZE = re.compile(r"(?<![\w.])\d{1,4}(?:\.\d\d?)? [KMGT]iB\b")
_WORD = re.compile(r"[A-Za-z_]+")


def safe_evidence(line: str, prompts: PromptTexts, signatures: Iterable[Signature] = ()) -> str:
    signatures = (*signatures, *all_signatures(), *engines.SIGNATURES, *gpu.SIGNATURES, *common.SIGNATURES)
    error = safe_error(line, prompts)
    phrase = max((_own_words(line, signature) for signature in signatures), key=len, default="")
    sizes = ", ".join(size for size in _SIZE.findall(line) if size not in prompts)
    return " ".join(filter(None, [error, "" if phrase in error else phrase, sizes and f"({sizes})"])) or _LEFT_OUT


def _own_words(line: str, signature: Signature) -> str:
    """What the signature matches in the line, as far as the signature itself spells it out."""
    match = re2.search(signature.pattern.encode(), line.encode(errors="replace"))
    spelled = re.sub(r"\\[A-Za-z]", " ", signature.pattern).lower()
    known = set(_WORD.findall(spelled))
    words = _WORD.findall(match[0].decode(errors="replace")) if match else []
    return _joined(word if word.lower() in known else _GAP for word in words)


def safe_error(line: str, prompts: PromptTexts) -> str:
    """The kind of an error, and its message up to the first quote, bracket, number or colon, where data may begin."""
    if not (match := _ERROR.search(line.rstrip())):
        return ""
    kind, message = match.groups()
    if kind in prompts and not hasattr(builtins, kind):
        kind = "error"
    start = plain[0] if (plain := _PLAIN_START.match(message)) else ""
    words = [_GAP if word.strip(",.") in prompts else word for word in start.split()]
    return _joined([f"{kind}:", *words, *[_GAP] * (start != message)]).rstrip(":")


def safe_frame(line: str, prompts: PromptTexts) -> str:
    match = _FRAME.search(line)
    with contextlib.suppress(OSError):
        if match and match[1] not in prompts and Path(match[1]).is_file():
            return f"  {match[0]}"
    return ""


def _joined(words: Iterable[str]) -> str:
    return re.sub(f"{_GAP}(?: {_GAP})+", _GAP, " ".join(words))
