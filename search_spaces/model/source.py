"""A model at one version: where it is, its config, and what identifies its weights."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from search_spaces.errors import InputError
from search_spaces.model import gguf as gguf_reader
from search_spaces.model import hub as model_hub
from search_spaces.model.config import read_config
from search_spaces.model.files import (
    CONFIG,
    TEXT_FILES,
    TOKENIZER,
    file_digest,
    refuse_lfs_pointer,
    stored_tensors,
    weight_files,
)
from search_spaces.shapes.fields import language_model, read_positions
from search_spaces.shapes.gguf import Gguf
from search_spaces.shapes.reader import headers_would_help
from search_spaces.shapes.stored import summarize

_POOLING = "modules.json"  # only sentence-transformers writes it
_SCORERS = ("ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForRewardModel")


@dataclass(frozen=True)
class ModelSource:
    location: str  # a Hub id, or the absolute path of a folder, a config file or a GGUF file
    config: dict[str, Any]
    revision: str | None = None  # the commit, for a model on the Hub
    fingerprint: str = ""  # changes when the weights do
    weight_bytes: int = 0
    files: list[str] = field(default_factory=list)  # the names of the files that the tuner uses
    stored: dict[str, dict[str, int]] = field(default_factory=dict)  # the sizes in its safetensors headers, if read
    gguf: Gguf | None = None  # what its header says, if it is a GGUF model; `files` are then its parts

    @property
    def has_weights(self) -> bool:
        return self.weight_bytes > 0

    @property
    def has_tokenizer(self) -> bool:
        return TOKENIZER in self.files or self.gguf is not None

    @property
    def short_name(self) -> str:
        if self.gguf:
            return gguf_reader.model_name(self.files[0])
        path = Path(self.location)
        return path.parent.name if path.name == CONFIG else path.name.removesuffix(".json")

    def check_generates(self) -> None:
        """Refuses a model that gives embeddings or scores. Many have the family and the weights of one that writes."""
        names = [str(name) for name in self.config.get("architectures") or ()]
        bare = f"{self.config.get('model_type')}model".replace("_", "").replace("-", "")
        is_headless = "auto_map" not in self.config and bare in map(str.lower, names)
        has_pooling = _POOLING in self.files or (Path(self.location) / _POOLING).is_file()
        if is_headless or has_pooling or any(name.endswith(_SCORERS) for name in names):
            raise InputError(
                f"{self.short_name} gives embeddings or scores, and generates no text. Only generation is measured;"
                " tune such a model with your own benchmark, through the `command` backend"
            )

    def bytes_to_download(self) -> int:
        """Counts the weights alone, since the other files are small."""
        weights = [name for name in self.files if name.endswith((".safetensors", gguf_reader.SUFFIX))]
        cached = not self.revision or not weights or model_hub.cached_folder(self.location, self.revision, weights)
        return 0 if cached else self.weight_bytes

    def differs_from(self, earlier: "ModelSource") -> bool:
        """Whether the config or the weights have changed. Weights that were missing before do not count."""
        other_weights = earlier.has_weights and self.fingerprint != earlier.fingerprint
        return other_weights or _shared_fields_differ(self.config, earlier.config)

    def folder(self) -> Path:
        """Where the files are on this machine. Downloads them if need be."""
        return model_hub.download(self.location, self.revision, self.files) if self.revision else Path(self.location)

    def gguf_files(self) -> list[Path]:
        """The parts of a GGUF model on this machine, in order. Downloads them if need be."""
        folder = self.folder() if self.revision else Path(self.location).parent
        return [folder / name for name in self.files]

    def gguf_tokenizer(self) -> str | None:
        """A GGUF model's tokenizer as a tokenizer.json, or None if its kind is not known. Downloads no weights."""
        return gguf_reader.tokenizer_json(self._first_header())

    def gguf_tokenizer_config(self) -> dict[str, Any]:
        return gguf_reader.tokenizer_config(self._first_header())

    def _first_header(self) -> gguf_reader.Header:
        return _gguf_header(self.location, self.revision, self.files[0], self.weight_bytes)


def find_model(name: str, relative_to: Path, *, config_only: bool = False) -> ModelSource:
    """Finds a folder, a config file, a GGUF file, or a Hub id with an optional `@revision`. Downloads no weights.

    In a repository of GGUF files, `:TYPE` or `:FILE` after the id chooses one.

    With `config_only`, the caller only wants to size the model, so weights that are missing or unusable are no error.
    """
    path = (relative_to / Path(name).expanduser()).absolute()
    if path.is_file():
        is_gguf = path.suffix == gguf_reader.SUFFIX
        return _local_gguf(path, config_only) if is_gguf else ModelSource(str(path), read_config(path))
    if path.is_dir():
        if not (path / CONFIG).exists() and (file := min(path.glob(f"*{gguf_reader.SUFFIX}"), default=None)):
            raise InputError(f"{path} has no {CONFIG}; for a GGUF model, name its file, such as {file}")
        config = read_config(path / CONFIG)
        if config_only:
            return ModelSource(str(path), config, stored=_local_sizes(lambda: weight_files(path), config))
        return _local_model(path.resolve(), config)
    if name.startswith((".", "/", "~")) or (name.endswith((".json", gguf_reader.SUFFIX)) and ":" not in name):
        raise InputError(f"there is no model at {path}")
    return _hub_model(name, config_only)


def _hub_model(name: str, config_only: bool) -> ModelSource:
    repository, at, wanted = name.partition("@")
    if at and not wanted:
        raise InputError(f"the model {name!r} needs a branch, tag or commit after the @")
    repository, _, tag = repository.partition(":")
    if tag:
        return _hub_gguf(repository, *model_hub.list_files(repository, wanted or None), tag)
    try:
        listing = model_hub.look_up(repository, wanted or None)
    except InputError:  # a repository of GGUF files needs no config
        commit, sizes = "", dict[str, int]()
        with contextlib.suppress(InputError):
            commit, sizes = model_hub.list_files(repository, wanted or None)
        if not any(file.endswith(gguf_reader.SUFFIX) for file in sizes):
            raise
        return _hub_gguf(repository, commit, sizes)
    if listing.has_gguf and not listing.weight_bytes:
        return _hub_gguf(repository, *model_hub.list_files(repository, listing.revision))
    if listing.failure and not config_only:
        raise InputError(listing.failure)
    config, commit = read_config(listing.config), listing.revision
    weights = [file for file in listing.files if file.endswith(".safetensors")]
    if folder := weights and model_hub.cached_folder(repository, commit, weights):
        stored = _local_sizes(lambda: [folder / file for file in weights], config)
    else:
        stored = (
            summarize(model_hub.stored_tensors(repository, commit, weights), config)
            if headers_would_help(config)
            else {}
        )
    return ModelSource(
        repository, config, commit, f"{repository}@{commit}", listing.weight_bytes, listing.files, stored
    )


def _hub_gguf(repository: str, commit: str, sizes: dict[str, int], tag: str = "") -> ModelSource:
    files = gguf_reader.parts_of(gguf_reader.choose_file(repository, sizes, tag))
    if missing := [name for name in files if name not in sizes]:
        raise InputError(f"{repository} lacks {missing[0]}, which is a part of the model")
    fingerprint = f"{repository}@{commit}/{files[0]}"
    return _gguf_model(repository, commit, fingerprint, {name: sizes[name] for name in files})


def _local_gguf(given: Path, config_only: bool) -> ModelSource:
    """The file itself is not resolved, since a link into a cache would lose the name that its other parts share."""
    files = [given.parent.resolve() / name for name in gguf_reader.parts_of(given.name)]
    try:
        for file in files:
            refuse_lfs_pointer(file)
        fingerprint = "" if config_only else _fingerprint(files)
        return _gguf_model(str(files[0]), None, fingerprint, {file.name: file.stat().st_size for file in files})
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error


def _gguf_model(location: str, revision: str | None, fingerprint: str, sizes: dict[str, int]) -> ModelSource:
    headers = [_gguf_header(location, revision, name, size) for name, size in sizes.items()]
    file = gguf_reader.describe(headers, location)
    return ModelSource(
        location, gguf_reader.as_config(file), revision, fingerprint, sum(sizes.values()), [*sizes], gguf=file
    )


def _gguf_header(location: str, revision: str | None, name: str, size_bytes: int) -> gguf_reader.Header:
    with model_hub.opened(location, revision, name) if revision else Path(location).with_name(name).open("rb") as file:
        return gguf_reader.read_header(file, name, size_bytes)


def _fingerprint(weights: Sequence[Path]) -> str:
    return hashlib.sha256("".join(map(file_digest, weights)).encode()).hexdigest()


def _local_sizes(files: Callable[[], list[Path]], config: dict[str, Any]) -> dict[str, dict[str, int]]:
    """Empty unless every header can be read. A backend reports damaged weights when it is about to use them."""
    try:
        return summarize((tensor for file in files() for tensor in stored_tensors(file)), config)
    except (OSError, ValueError, InputError):
        return {}


def _shared_fields_differ(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Compares only the fields that both have, because another release of transformers fills in other ones."""
    return any(first[name] != second[name] for name in first.keys() & second.keys() - {"transformers_version"})


def _local_model(folder: Path, config: dict[str, Any]) -> ModelSource:
    try:
        weights = weight_files(folder)
        for file in (*weights, *(folder / name for name in TEXT_FILES if (folder / name).is_file())):
            refuse_lfs_pointer(file)
        fingerprint = _fingerprint(weights)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"cannot read the weights in {folder}: {error}") from error
    files = sorted(path.name for path in folder.iterdir())
    size = sum(path.stat().st_size for path in weights)
    return ModelSource(str(folder), config, None, fingerprint, size, files, _local_sizes(lambda: weights, config))


def model_context(model: ModelSource | None) -> int | None:
    """The most tokens that one sequence may have. None if the model's config gives no length."""
    positions = read_positions(language_model(model.config)) if model else None
    return positions.longest if positions else None


def too_long(tokens: int, context: int) -> str:
    return f"a request has {tokens:,} tokens, prompt and reply together, and the model's context is {context:,}"
