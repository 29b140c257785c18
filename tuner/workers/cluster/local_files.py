"""Packs the files that a study reads from the driver's disk, so that they can be sent to other nodes."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from compile_backends.base.interface import Backend
from search_spaces.model.files import local_companions
from tuner.workers.cluster.transfer import Parcel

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
