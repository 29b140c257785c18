"""Reads what the compiler dumps about a GPU module: each dispatch's arithmetic, instructions, registers and spills."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

_REGISTER_BYTES = 4
_MATRIX_INSTRUCTION = re.compile(r"\b(?:v_(?:mfma|smfmac|wmma)_\w+|(?:wmma\.mma|wgmma\.mma_async|mma\.sync)[\w.]*)")
# The compiler names a dispatch after its heaviest operation and that operation's loops, with D for a dynamic size.
_NAME = re.compile(r"_dispatch_\d+_(?P<operation>[a-z_]+?)_(?P<sizes>(?:\d+|D)(?:x(?:\d+|D))*)(?=_|x|$)")
_PRODUCT = re.compile("matmul|matvec|vecmat|mmt4d|contract|attention")


class ThreadUsage(NamedTuple):
    """What one thread of a kernel uses. None stands for unknown."""

    registers: int | None = None
    spilled_bytes: int | None = None


@dataclass(frozen=True)
class Dispatch:
    """One kernel. Equal dispatches are compiled once, under the name of the first."""

    name: str
    operation: str  # such as matmul_like or attention; empty for a kernel that was written by hand
    sizes: tuple[int | None, ...]  # of the operation's loops; None for a size that is known only at run time
    matrix_instructions: tuple[str, ...]
    usage: ThreadUsage
    source: str  # its MLIR, with the pipeline and the tile sizes that the compiler chose

    @property
    def is_product(self) -> bool:
        """Whether it is a matrix product or attention."""
        return bool(_PRODUCT.search(self.operation) or self.matrix_instructions)


def dump_flags(folder: Path) -> list[str]:
    """The flags that make the compiler write the files that `read_dispatches` reads."""
    kinds = ("configurations", "intermediates", "binaries")  # the MLIR, AMD's assembly, and PTX
    return [f"--iree-hal-dump-executable-{kind}-to={folder}" for kind in kinds]


def read_dispatches(folder: Path, architecture: str) -> list[Dispatch]:
    """NVIDIA's registers and spills are what `ptxas` gives for `architecture`, and unknown without that program."""
    sources = read_sources(folder)
    return [
        Dispatch(name, *_summary(name), _matrix_instructions(code), usage, sources.get(name, ""))
        for name, code, usage in (*_amd_kernels(folder), *_nvidia_kernels(folder, architecture))
    ]


def read_sources(folder: Path) -> dict[str, str]:
    """The MLIR of each dispatch, by its name."""
    files = (_sections(r'func\.func @"?([\w$]+)', file.read_text()) for file in folder.glob("configured_*.mlir"))
    return {name: source for sources in files for name, source in sources.items()}


def _matrix_instructions(code: str) -> tuple[str, ...]:
    return tuple(sorted(set(_MATRIX_INSTRUCTION.findall(code))))


def _summary(name: str) -> tuple[str, tuple[int | None, ...]]:
    if not (found := _NAME.search(name)):
        return "", ()
    return found["operation"], tuple(None if size == "D" else int(size) for size in found["sizes"].split("x"))


def _amd_kernels(folder: Path) -> Iterator[tuple[str, str, ThreadUsage]]:
    for file in sorted(folder.glob("*.rocmasm")):
        assembly, _, metadata = file.read_text().partition("\t.amdgpu_metadata\n")
        code = _sections(r"\.type\s+([\w$]+),@function", assembly)
        for kernel in yaml.safe_load(metadata.partition("\t.end_amdgpu_metadata")[0])["amdhsa.kernels"]:
            usage = ThreadUsage(kernel[".vgpr_count"], kernel[".vgpr_spill_count"] * _REGISTER_BYTES)
            yield kernel[".name"], code[kernel[".name"]], usage


def _nvidia_kernels(folder: Path, architecture: str) -> Iterator[tuple[str, str, ThreadUsage]]:
    for file in sorted(folder.glob("*.ptx")):
        usages = _assemble(file, architecture)
        for name, code in _sections(r"\.entry ([\w$]+)", file.read_text()).items():
            yield name, code, usages.get(name, ThreadUsage())


def _assemble(ptx: Path, architecture: str) -> dict[str, ThreadUsage]:
    """PTX has no registers of its own: they are assigned when it is assembled for one GPU."""
    if not shutil.which("ptxas"):
        return {}
    command = ["ptxas", "--verbose", f"--gpu-name={architecture}", f"--output-file={os.devnull}", str(ptx)]
    report = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    return {
        name: ThreadUsage(int(found["registers"]), int(found["spilled"]))
        for name, text in _sections(r"Compiling entry function '([\w$]+)'", report).items()
        if (found := re.search(r"(?P<spilled>\d+) bytes spill stores.*?Used (?P<registers>\d+) reg", text, re.DOTALL))
    }


def _sections(heading: str, text: str) -> dict[str, str]:
    """Splits the text at each heading, and returns what follows it by the name that the heading captures."""
    _, *parts = re.split(heading, text)
    return dict(zip(parts[::2], parts[1::2], strict=True))
