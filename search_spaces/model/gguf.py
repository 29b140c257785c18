"""Reads GGUF files: which of a repository's to take, their headers, and the tokenizer in them.

The `gguf` package's own reader takes seconds for a vocabulary, and needs the whole file on disk.
"""

import functools
import json
import math
import re
import struct
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import IO, Any

from search_spaces.errors import InputError
from search_spaces.knobs import format_name
from search_spaces.shapes.fields import MAX_LAYERS
from search_spaces.shapes.gguf import Gguf, GgufTensor

SUFFIX = ".gguf"
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_NOT_THE_MODEL = re.compile(r"mmproj|imatrix|(^|/)(mtp|eagle3|dflash)[-/]", re.IGNORECASE)
_UNQUANTIZED = ("fp?16", "bf16", "fp?32")
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}  # by type
_STRING = 8
_ARRAY = 9
_MAX_HEADER_BYTES = 256 << 20
_CONVERT_TOKENIZER = """
import json, sys
sys.modules["torch"] = None
from transformers.integrations.gguf import GGUF_TOKENIZER_MAPPING, convert_gguf_tokenizer
architecture, fields = json.load(sys.stdin)
given = {name: fields[key] for key, name in GGUF_TOKENIZER_MAPPING["tokenizer"].items() if key in fields}
print(json.dumps(convert_gguf_tokenizer(architecture, given)[0].to_str()))
"""


def parts_of(name: str) -> list[str]:
    """The names of all the files of a model that may be split, given one of them."""
    if not (match := _PART.search(name)):
        return [name]
    return [f"{name[: match.start()]}-{n:05}-of-{match[2]}{SUFFIX}" for n in range(1, int(match[2]) + 1)]


def model_name(file: str) -> str:
    return _PART.sub("", PurePosixPath(file).name).removesuffix(SUFFIX)


def choose_file(repository: str, sizes: Mapping[str, int], tag: str) -> str:
    """`tag` is a type such as Q4_K_M, or a file's name. Without one, the choice is the most precise file."""
    files = sorted({parts_of(name)[0] for name in sizes if name.endswith(SUFFIX) and not _NOT_THE_MODEL.search(name)})
    if not files:
        raise InputError(f"{repository} has no GGUF file of a model")
    if tag in files:
        return tag
    for pattern in [re.escape(tag)] if tag else _UNQUANTIZED:
        matching = [name for name in files if re.search(rf"(^|[-._]){pattern}$", model_name(name), re.IGNORECASE)]
        if len(matching) == 1:
            return matching[0]
        if matching or tag:
            problem = f"has {'several files' if matching else 'no file'} of the type {tag or 'to start from'}"
            raise InputError(f"{repository} {problem}; write {repository}:FILE, with one of {', '.join(files)}")
    return max(files, key=lambda name: sum(sizes.get(part, 0) for part in parts_of(name)))


@dataclass(frozen=True)
class Header:
    """Of one file. The first part of a split model has the metadata, and each has its own tensors."""

    metadata: Mapping[str, Any]
    tensors: Sequence[GgufTensor]


def read_header(file: IO[bytes], name: str, size_bytes: int) -> Header:
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType  # slow to import

    reader = _Reader(file)
    try:
        if reader.take(4) != b"GGUF" or reader.number("I") not in (2, 3):
            raise ValueError("it does not start as one of version 2 or 3 does")
        tensor_count, field_count = reader.numbers("Q", 2)
        metadata = {reader.text(): reader.value(reader.number("I")) for _ in range(field_count)}
        tensors, data_bytes = [], 0
        for _ in range(tensor_count):
            short_name = re.sub(r"^blk\.\d+\.|\.weight$", "", reader.text())
            columns, rows, *stacked = *reader.numbers("Q", reader.number("I")), 1, 1
            kind = GGMLQuantizationType(reader.number("I"))
            block, block_bytes = GGML_QUANT_SIZES[kind]
            size = columns // block * block_bytes * rows * math.prod(stacked)
            tensors.append(GgufTensor(short_name, kind.name.lower(), columns, rows, math.prod(stacked), size))
            data_bytes = max(data_bytes, reader.number("Q") + size)
        if reader.position + data_bytes > size_bytes:
            raise ValueError("it is cut short; download it again")
    except (ValueError, KeyError, RecursionError) as error:
        raise InputError(f"cannot read {name} as a GGUF file: {error}") from error
    return Header(metadata, tensors)


def describe(headers: Sequence[Header], name: str) -> Gguf:
    metadata = headers[0].metadata
    architecture = str(metadata.get("general.architecture"))
    prefix = f"{architecture}."
    fields = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    counts = Counter(tensor for header in headers for tensor in header.tensors)
    layers, tokens = fields.get("block_count"), metadata.get("tokenizer.ggml.tokens")
    if not (counts and isinstance(tokens, list) and isinstance(layers, int) and "embedding_length" in fields):
        raise InputError(f"{name} does not hold a language model")
    if layers > MAX_LAYERS:
        raise InputError(f"{name} has {layers:,} layers, and the limit is {MAX_LAYERS:,}")
    whole_numbers = {key: value for key, value in fields.items() if _is_whole(value)}
    tensors = tuple(replace(tensor, layers=count) for tensor, count in counts.items())
    return Gguf(architecture, _file_type(metadata, tensors), whole_numbers | {"vocab_size": len(tokens)}, tensors)


def as_config(file: Gguf) -> dict[str, Any]:
    """The fields of a transformers config that are read of any model."""
    names = {
        "vocab_size": "vocab_size",
        "hidden_size": "embedding_length",
        "num_hidden_layers": "block_count",
        "max_position_embeddings": "context_length",
    }
    sizes = {name: file.fields[field] for name, field in names.items() if field in file.fields}
    quantized = {"quantization_config": {"quant_method": "gguf"}} if file.is_quantized else {}
    return {"model_type": file.architecture, **sizes, **quantized}


def tokenizer_json(header: Header) -> str | None:
    """The text of a tokenizer.json, or None if transformers does not know the kind."""
    fields = {key.removeprefix("tokenizer."): value for key, value in header.metadata.items() if "ggml." in key}
    return _converted(json.dumps([header.metadata["general.architecture"], fields]))


def tokenizer_config(header: Header) -> dict[str, Any]:
    """What a tokenizer_config.json would say of chats."""
    words = dict(enumerate(header.metadata["tokenizer.ggml.tokens"]))
    ends = {name: header.metadata.get(f"tokenizer.ggml.{name}_id") for name in ("bos_token", "eos_token")}
    special = {name: words[token] for name, token in ends.items() if token in words}
    return {"chat_template": header.metadata.get("tokenizer.chat_template"), **special}


@functools.lru_cache(maxsize=2)
def _converted(given: str) -> str | None:
    """In a child process with PyTorch hidden: transformers would import it, which takes seconds."""
    command = [sys.executable, "-P", "-c", _CONVERT_TOKENIZER]
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    return None if done.returncode else str(json.loads(done.stdout.splitlines()[-1]))


def _is_whole(value: object) -> bool:
    return all(isinstance(each, int) for each in value) if isinstance(value, list) else isinstance(value, int)


def _file_type(metadata: Mapping[str, Any], tensors: Sequence[GgufTensor]) -> str:
    """Only the metadata tells mixes such as q4_k_m and q4_k_s apart. It may be missing, or wrong."""
    from gguf import LlamaFileType

    sizes = Counter[str]()
    for tensor in tensors:
        sizes[tensor.type] += tensor.columns * tensor.rows * tensor.experts * tensor.layers
    commonest = max(sizes, key=sizes.__getitem__)
    names = {kind.value: kind.name.partition("_")[2].lower() for kind in LlamaFileType}
    stated = names.get(metadata.get("general.file_type", -1), "")
    return format_name(commonest) or (stated if stated and not format_name(stated) else commonest)


class _Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.position = 0

    def take(self, size: int) -> bytes:
        self.position += size
        if self.position > _MAX_HEADER_BYTES:
            raise ValueError(f"its header is over {_MAX_HEADER_BYTES >> 20} MiB")
        if len(data := self._file.read(size)) < size:
            raise ValueError("it is cut short; download it again")
        return data

    def numbers(self, code: str, count: int) -> list[Any]:
        data = self.take(count * struct.calcsize(f"<{code}"))
        return list(struct.unpack(f"<{count}{code}", data))

    def number(self, code: str) -> int:
        return int.from_bytes(self.take(struct.calcsize(f"<{code}")), "little")

    def text(self) -> str:
        return self.take(self.number("Q")).decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            return self.numbers(_NUMBERS[kind], 1)[0]
        kind, count = self.number("I"), self.number("Q")
        return self.numbers(_NUMBERS[kind], count) if kind in _NUMBERS else [self.value(kind) for _ in range(count)]
