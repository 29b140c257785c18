"""Keeps the perplexity that a served run scored in the cache, so that each format is scored only once."""

import contextlib
import json

from compile_backends.base.interface import PERPLEXITY_FILE
from storage.artifact_cache import ArtifactCache


def known_score(cache: ArtifactCache, entry: str) -> float | None:
    with cache.using([entry]):
        folder = cache.find(entry)
        return json.loads((folder / PERPLEXITY_FILE).read_text()) if folder else None


def keep_score(cache: ArtifactCache, entry: str, perplexity: float) -> None:
    # On a full disk, the next run scores it again.
    with contextlib.suppress(OSError), cache.lock(entry), cache.building(entry) as folder:
        (folder / PERPLEXITY_FILE).write_text(json.dumps(perplexity))
