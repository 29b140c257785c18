"""Copies files into the cache of another node, a chunk at a time, so that memory stays bounded."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compile_backends.base.interface import Backend
from search_spaces.errors import TunerError
from search_spaces.model.files import file_digest, local_companions
from storage.artifact_cache import ArtifactCache, checksums
from storage.home import Home
from tuner.workers.device_lock import hold_cpu
from tuner.workers.remote import NodeLostError, Remote, WorkerLostError

_CHUNK_BYTES = 8 << 20  # several fit in the smallest object store
_ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class NodeHome:
    name: str
    node: str | None  # None for the driver's own process
    home: Home

    @property
    def cache(self) -> ArtifactCache:
        return ArtifactCache(self.home.cache)


@dataclass(frozen=True)
class Parcel:
    """A set of files to send. Their names are relative to `root`."""

    root: Path
    files: Mapping[str, tuple[int, int, str]]  # size, permissions and SHA-256
    folders: tuple[str, ...] = ()

    @staticmethod
    def of(root: Path, paths: Iterable[Path], digests: Mapping[str, str] | None = None) -> "Parcel":
        named = {path.relative_to(root).as_posix(): path for path in sorted(paths)}
        files = {
            name: (path.stat().st_size, path.stat().st_mode & 0o777, (digests or {}).get(name) or file_digest(path))
            for name, path in named.items()
            if path.is_file()
        }
        return Parcel(root, files, tuple(name for name, path in named.items() if path.is_dir()))

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.files, self.folders]).encode()).hexdigest()


def call(remote: Remote, place: NodeHome, function: Callable[..., Any], *arguments: Any) -> Any:
    return remote.call(place.node, function, *arguments) if place.node else function(*arguments)


def parcel_of_entry(cache: ArtifactCache, entry: str) -> Parcel | None:
    folder = cache.find(entry)
    return Parcel.of(folder, folder.rglob("*"), checksums(folder)) if folder else None


def send(remote: Remote, parcel: Parcel, source: NodeHome, destination: NodeHome, entry: str) -> None:
    incoming = destination.home.folder / "incoming" / uuid.uuid4().hex
    try:
        for name, (size, _, _) in parcel.files.items():
            for offset in range(0, max(size, 1), _CHUNK_BYTES):
                remote.check_open()
                _send_chunk(remote, source, parcel.root / name, offset, destination, incoming / name)
        call(remote, destination, _take_in, parcel, incoming, destination.cache, entry)
    except (OSError, WorkerLostError) as error:
        with contextlib.suppress(WorkerLostError):
            call(remote, destination, shutil.rmtree, incoming, True)
        if isinstance(error, (WorkerLostError, InterruptedError)):
            raise
        raise TunerError(f"cannot copy {entry} from {source.name} to {destination.name}: {error}") from error


def _send_chunk(remote: Remote, source: NodeHome, file: Path, offset: int, destination: NodeHome, copy: Path) -> None:
    # Between two nodes only the reference passes through the driver.
    chunk = remote.submit(source.node, _read, file, offset) if source.node else _read(file, offset)
    if destination.node:
        remote.result(remote.submit(destination.node, _append, copy, chunk), source.node, destination.node)
    else:
        _append(copy, remote.result(chunk, source.node))


def _read(file: Path, offset: int) -> bytes:
    try:
        with hold_cpu(alone=False), file.open("rb") as opened:
            opened.seek(offset)
            return opened.read(_CHUNK_BYTES)
    except FileNotFoundError as error:
        raise NodeLostError(f"{file} is gone") from error


def _append(file: Path, chunk: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with hold_cpu(alone=False), file.open("ab") as opened:
        opened.write(chunk)


def _take_in(parcel: Parcel, incoming: Path, cache: ArtifactCache, entry: str) -> None:
    for name in ("", *parcel.folders):
        (incoming / name).mkdir(parents=True, exist_ok=True)
    for name, (_, permissions, _) in parcel.files.items():
        (incoming / name).chmod(permissions)
    with cache.lock(entry), hold_cpu(alone=False):
        if not cache.find(entry):
            with cache.building(entry) as output:
                for path in incoming.iterdir():
                    shutil.move(path, output)
                if checksums(output) != {name: digest for name, (_, _, digest) in parcel.files.items()}:
                    raise OSError("the files changed on the way")
    for folder in incoming.parent.iterdir():  # this also removes what a killed driver left
        with contextlib.suppress(OSError):
            if folder == incoming or time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)


# Packs the files that a study reads from the driver's disk, so that they can be sent to other nodes.

_OTHER_WEIGHTS = (".bin", ".gguf", ".h5", ".msgpack", ".onnx", ".pt", ".pth")


@dataclass(frozen=True)
class Packed:
    entry: str
    parcel: Parcel
    inside: Path  # the path, within the entry, of the folder or file that the study names


class LocalFiles:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @functools.cached_property
    def folder(self) -> Packed:
        """The user's own files. Each keeps its path relative to the study's folder, even if it lies above it."""
        folder = self._backend.subject.folder
        # A file that is named by an absolute path is not sent: it must exist on the nodes.
        names = [name for name in self._backend.user_files() if not Path(name).expanduser().is_absolute()]
        named = [Path(os.path.normpath(folder / name)) for name in names]
        inside = [path for top in named for path in top.rglob("*") if "__pycache__" not in path.parts]
        root = Path(os.path.commonpath([folder := Path(os.path.normpath(folder)), *named]))
        parcel = Parcel.of(root, [folder, *named, *inside])
        return Packed(f"files-{parcel.digest[:24]}", parcel, folder.relative_to(root))

    @functools.cached_property
    def model(self) -> Packed | None:
        """A local model's files. None if the nodes need no model, or fetch it from the Hub."""
        model = self._backend.subject.model
        if not model or model.revision or not self._backend.needs_model:
            return None
        location = Path(model.location)
        root = location.parent if location.is_file() else location
        if location.is_file():
            paths = model.gguf_files() if model.gguf else [location]
        else:
            found = sorted({*root.iterdir(), *map(root.joinpath, local_companions(root))})
            paths = [path for path in found if path.is_file() and path.suffix not in _OTHER_WEIGHTS]
        parcel = Parcel.of(root, paths)
        return Packed(f"model-{parcel.digest[:24]}", parcel, location.relative_to(root))
