"""Diagnoses a log file or standard input, for `tuner diagnose`."""

import gzip
import io
import re
import sys
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from compile_backends.base.outcome import Failure, Outcome
from compile_backends.registry import all_signatures
from search_spaces.errors import InputError
from tuner.diagnosis import classifier
from tuner.diagnosis.matcher import Log

_UNKNOWN_ADVICE = (
    "this log has no known failure, or only errors that the program recovered from. Check that it includes standard "
    "error, where drivers name the cause"
)
_GZIP_START = b"\x1f\x8b"
# How other compressed files start, by their format and the command that unpacks them to standard output.
_COMPRESSED = {
    ("xz", "xzcat"): rb"\xfd7zXZ\0|\x5d\0\0",
    ("bzip2", "bzcat"): rb"BZh[1-9]1AY&SY",
    ("zstd", "zstdcat"): rb"\x28\xb5\x2f\xfd",
    ("lz4", "lz4cat"): rb"\x04\x22\x4d\x18",
    ("zip", "unzip -p"): rb"PK\x03\x04",
    ("7-Zip", "7z x -so"): rb"7z\xbc\xaf\x27\x1c",
    ("compress", "zcat"): rb"\x1f\x9d",
}


def diagnose_log(log: Path | None) -> Failure:
    """Reads standard input if `log` is None."""
    name = str(log or "the log")
    try:
        with log.open("rb") if log else io.BufferedReader(cast(Any, sys.stdin.buffer)) as stream:
            failure = classifier.diagnose(_uncompressed(stream, name), all_signatures())
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error
    return failure or Failure(Outcome.UNKNOWN, "", _UNKNOWN_ADVICE)


def _uncompressed(stream: io.BufferedReader, name: str) -> Log:
    """The format is told by the content, since rotated logs have names such as run.log.1."""
    start = stream.peek()
    for (kind, command), magic in _COMPRESSED.items():
        if re.match(magic, start):
            raise InputError(f"{name} is compressed with {kind}; unpack it, as in `{command} FILE | tuner diagnose`")
    return gzip.GzipFile(fileobj=stream) if start.startswith(_GZIP_START) else stream


def failure_json(failure: Failure) -> dict[str, Any]:
    return {
        "kind": failure.kind,
        "evidence": failure.evidence,
        "advice": "; ".join(filter(None, [failure.correction, failure.advice])),
        "figures": {name: value for name, value in asdict(failure.figures).items() if value not in (None, {})},
        "needed_bytes": failure.needed_bytes,
    }
