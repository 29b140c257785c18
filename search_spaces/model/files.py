"""The files in a model's folder: its weights, and their companions (tokenizer, chat templates, processors, code)."""

import hashlib
import json
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from search_spaces.errors import InputError

CONFIG, WEIGHTS, WEIGHT_INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
TOKENIZER = "tokenizer.json"
MODELOPT_CONFIG = "hf_quant_config.json"  # NVIDIA's checkpoints describe their quantization here
TEXT_FILES = (TOKENIZER, "tokenizer_config.json", "generation_config.json", "chat_template.jinja")
_LFS_POINTER = b"version https://git-lfs"
_MAX_HEADER_BYTES = 100_000_000  # the limit of the safetensors format

StoredTensor = tuple[str, str, list[int]]  # name, dtype and shape

_WEIGHTS = "safetensors bin pt pth ckpt h5 msgpack ot gguf ggml onnx onnx_data tflite nemo index.json"
_FOR_READERS = "md pdf png jpg jpeg gif svg webp mp4 wav mp3 ipynb zip tar gz"
# A model's code may read a file of any name, so everything else in its repository is fetched.
NOT_COMPANIONS = (".*", *(f"*.{ending}" for ending in f"{_WEIGHTS} {_FOR_READERS}".split()))
_IN_A_SUBFOLDER = re.compile(r".*\.(py|jinja)|[^/]*(tokenizer|processor)[^/]*/.*")
# A user's own folder may hold private files, so only the known kinds leave it.
_KNOWN_KIND = re.compile(
    r".*\.(json|jinja|txt|py|model(\.v\w+)?|tiktoken|spm|bpe|codes|ttf|cu|cpp|h)|(.*/)?[^/]*(tokenizer|vocab)[^/]*"
)
_NAME_CLASSES = ("config.json", "*_config.json")  # the files that may have an `auto_map`
_IN_ANOTHER_REPOSITORY = re.compile(r"([\w.-]+/[\w.-]+?)--[\w.]+")


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository")


def stored_tensors(path: Path) -> Iterator[StoredTensor]:
    """Reads only the header of a safetensors file. Raises ValueError if it has none."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size)) if size <= _MAX_HEADER_BYTES else None
    try:
        for name, entry in header.items():  # type: ignore[union-attr]
            if name != "__metadata__":
                yield name, str(entry["dtype"]), [int(length) for length in entry["shape"]]
    except (AttributeError, TypeError, KeyError) as error:
        raise ValueError(f"{path} has no safetensors header") from error


def shard_names(index: Path) -> list[str]:
    refuse_lfs_pointer(index)
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        outside = [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{index} is not an index of weights") from error
    if outside:
        raise InputError(f"{index} names {outside[0]!r}, which is outside the model's folder")
    return names


def weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    if (folder / WEIGHT_INDEX).exists():
        return [folder / name for name in shard_names(folder / WEIGHT_INDEX)]
    return sorted(folder.glob("*.safetensors"))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_companion(name: str) -> bool:
    """`name` is a path inside the model's folder. Subfolders mostly hold other checkpoints."""
    parts = PurePosixPath(name).parts
    if any(fnmatch(part.lower(), pattern) for part in parts for pattern in NOT_COMPANIONS):
        return False
    return len(parts) == 1 or bool(_IN_A_SUBFOLDER.fullmatch(name))


def local_companions(folder: Path) -> list[str]:
    """Those of a folder on this machine, to be copied elsewhere."""
    subfolders = [path for path in folder.iterdir() if path.is_dir() and not (path / "pyvenv.cfg").exists()]
    paths = [*folder.iterdir(), *(path for subfolder in subfolders for path in subfolder.rglob("*"))]
    names = (path.relative_to(folder).as_posix() for path in paths if path.is_file())
    return sorted(name for name in names if is_companion(name) and _KNOWN_KIND.fullmatch(name))


def code_repositories(folder: Path) -> set[str]:
    """The other repositories that hold this model's code. An `auto_map` names them as `org/name--module.Class`."""
    found = (_IN_ANOTHER_REPOSITORY.fullmatch(name) for file in class_maps(folder) for name in mapped_classes(file))
    return {match[1] for match in found if match}


def class_maps(folder: Path) -> list[Path]:
    return sorted(file for pattern in _NAME_CLASSES for file in folder.glob(pattern))


def mapped_classes(file: Path) -> list[str]:
    try:
        return list(_in_auto_maps(json.loads(file.read_bytes()), is_inside=False))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {file}: {error}") from error


def _in_auto_maps(value: object, *, is_inside: bool) -> Iterator[str]:
    """A multimodal config has an `auto_map` for each of its parts, and a tokenizer's entry is a list."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _in_auto_maps(inner, is_inside=is_inside or key == "auto_map")
    elif isinstance(value, list) and is_inside:
        yield from (name for name in value if isinstance(name, str))
    elif isinstance(value, str) and is_inside:
        yield value
