"""Models on the Hugging Face Hub."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from search_spaces.errors import InputError
from search_spaces.model.files import (
    CONFIG,
    MODELOPT_CONFIG,
    NOT_COMPANIONS,
    WEIGHT_INDEX,
    WEIGHTS,
    StoredTensor,
    is_companion,
    shard_names,
)

_HEADERS_AT_ONCE = 16
_SEARCH_RESULTS = 20
_SEARCH_SECONDS = 3
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_LARGEST_COMPANION_BYTES = 256 << 20  # a larger file holds weights, in a format that we do not know


@dataclass(frozen=True)
class Listing:
    revision: str
    config: Path
    files: list[str]
    weight_bytes: int
    failure: str | None = None  # why the Hub did not list the files, if the cache has no weights either
    has_gguf: bool = False


def look_up(repository: str, revision: str | None = None) -> Listing:
    """Resolves a branch, tag or commit (by default the main branch) to a commit. Downloads no weights.

    Where the Hub is out of reach, the files that were downloaded before are used.
    """
    with _explained(f"{repository}@{revision}" if revision else repository):
        config = Path(hub.hf_hub_download(repository, CONFIG, revision=revision))
        revision = config.parent.name
        sizes, failure = _file_sizes(repository, config.parent)
        if MODELOPT_CONFIG in sizes:
            hub.hf_hub_download(repository, MODELOPT_CONFIG, revision=revision)
        weights = [WEIGHTS] if WEIGHTS in sizes else []
        if not weights and WEIGHT_INDEX in sizes:
            weights = shard_names(Path(hub.hf_hub_download(repository, WEIGHT_INDEX, revision=revision)))
    small = [name for name, size in sorted(sizes.items()) if size <= _LARGEST_COMPANION_BYTES]
    others = [name for name in small if name == WEIGHT_INDEX or is_companion(name)]
    weight_bytes = sum(sizes.get(name, 0) for name in weights)
    has_gguf = any(name.endswith(".gguf") for name in sizes)
    return Listing(revision, config, others + weights, weight_bytes, None if weight_bytes else failure, has_gguf)


def list_files(repository: str, revision: str | None) -> tuple[str, dict[str, int]]:
    """The commit and the size of each file, of a repository that need not have a config."""
    empty = snapshot(repository, revision, [])
    return empty.name, _file_sizes(repository, empty)[0]


@contextmanager
def opened(repository: str, revision: str, name: str) -> Iterator[IO[bytes]]:
    """A file to read the start of. If it has not been downloaded, only what is read is fetched."""
    folder = cached_folder(repository, revision, [name])
    with _explained(repository):
        remote = f"{repository}@{revision}/{name}"
        with (folder / name).open("rb") if folder else hub.HfFileSystem().open(remote) as file:
            yield cast("IO[bytes]", file)


def _file_sizes(repository: str, snapshot: Path) -> tuple[dict[str, int], str | None]:
    """The size of each file, and the outage if the Hub answered with one."""
    try:
        entries = hub.list_repo_tree(repository, revision=snapshot.name, recursive=True)
        return {entry.path: entry.size for entry in entries if isinstance(entry, hub.RepoFile)}, None
    except Exception as error:  # the HTTP client has many types of error for being offline
        files = (path for path in snapshot.rglob("*") if path.is_file())
        cached = {path.relative_to(snapshot).as_posix(): path.stat().st_size for path in files}
        return cached, _explain(repository, error) if _is_outage(error) else None


def stored_tensors(repository: str, revision: str, files: Sequence[str]) -> list[StoredTensor]:
    """Fetches only the headers of these safetensors files. Empty if any of them cannot be fetched."""

    def header(name: str) -> list[StoredTensor]:
        tensors = hub.parse_safetensors_file_metadata(repository, name, revision=revision).tensors
        return [(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items()]

    try:
        with ThreadPoolExecutor(_HEADERS_AT_ONCE) as pool:
            return [tensor for tensors in pool.map(header, files) for tensor in tensors]
    except Exception:  # the config still gives the sizes, and the estimate says where they came from
        return []


def cached_folder(repository: str, revision: str, files: Sequence[str]) -> Path | None:
    found = [hub.try_to_load_from_cache(repository, name, revision=revision) for name in files]
    return Path(str(found[0]).removesuffix(files[0])) if all(isinstance(path, str) for path in found) else None


def download(repository: str, revision: str, files: Sequence[str]) -> Path:
    return cached_folder(repository, revision, files) or snapshot(repository, revision, list(map(glob.escape, files)))


def snapshot(repository: str, revision: str | None, wanted: Sequence[str], unwanted: Sequence[str] = ()) -> Path:
    """Downloads the files that match these patterns. Where the Hub is out of reach, an earlier download is used."""
    patterns: dict[str, Any] = {"allow_patterns": list(wanted), "ignore_patterns": list(unwanted) or None}
    with _explained(repository):
        return Path(hub.snapshot_download(repository, revision=revision, **patterns))


def without_weights(repository: str, revision: str | None) -> Path:
    return snapshot(repository, revision, ["*"], NOT_COMPANIONS)


def whole_model(repository: str, revision: str | None) -> Path:
    """Takes PyTorch's own format where there are no safetensors, as with many draft models."""
    folder = without_weights(repository, revision)
    for weights in ("*.safetensors", "*.bin", "*.pt"):
        snapshot(repository, folder.name, [weights, f"{weights}.index.json"], unwanted=["*/*"])
        if any(folder.glob(weights)):
            break
    return folder


def last_fetched(repository: str, revision: str | None) -> str:
    """The commit that a branch or tag had when this machine last downloaded from it, or else the one that it has."""
    with _explained(repository):
        with suppress(errors.LocalEntryNotFoundError):
            return Path(
                hub.snapshot_download(repository, revision=revision, allow_patterns=[], local_files_only=True)
            ).name
        return str(hub.model_info(repository, revision=revision).sha)


def most_downloaded(**query: str) -> list[str]:
    """The ids of the repositories that match a search. Empty if the Hub does not answer it soon.

    The library's own `list_models` has no timeout.
    """
    if hub.constants.HF_HUB_OFFLINE:
        return []
    parameters = {**query, "sort": "downloads", "limit": str(_SEARCH_RESULTS)}
    try:
        reply = hub.get_session().get(f"{hub.HfApi().endpoint}/api/models", params=parameters, timeout=_SEARCH_SECONDS)
        names = [str(entry["id"]) for entry in reply.json()]
    except Exception:  # the HTTP client has many types of error for being offline
        return []
    return [name for name in names if _REPOSITORY.fullmatch(name)]


def cache_folder() -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE  # the package loads it only as a side effect

    return Path(HF_HUB_CACHE)


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    if not sys.stderr.isatty() and "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ:
        disable_progress_bars()  # progress bars only clutter a log
    try:
        yield
    except errors.HFValidationError as error:
        raise InputError(f"the model {repository!r} is neither a folder nor a Hub id") from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, OSError) as error:
        raise InputError(_explain(repository, error)) from error


def _status(error: BaseException) -> int:
    return int(getattr(getattr(error, "response", None), "status_code", 0))


def _is_outage(error: BaseException) -> bool:
    return _status(error) == 429 or _status(error) >= 500


def _explain(repository: str, error: BaseException) -> str:
    # The client wraps the Hub's answer in an error that says only that the file is not in the cache.
    cause = error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error
    status = _status(cause)
    if _is_outage(cause):
        what = "is limiting the rate of requests" if status == 429 else "is unavailable"
        return f"cannot fetch {repository}: the Hub {what} (HTTP {status}); try again later"
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"cannot fetch {repository}: the repository has no such branch, tag or commit"
    if isinstance(cause, errors.GatedRepoError):
        return f"{repository} is gated: accept its licence on the Hub, and set HF_TOKEN"
    if isinstance(cause, errors.RemoteEntryNotFoundError):
        return f"{repository} lacks a file that a transformers model has, such as {CONFIG}"
    if status in (401, 403, 404):
        return f"there is no model {repository!r}, as a folder or on the Hub; if it is private or gated, set HF_TOKEN"
    return f"cannot fetch {repository} from the Hub: {str(error).splitlines()[0]}"
