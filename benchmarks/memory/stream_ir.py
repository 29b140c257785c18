"""Works out what a call of a compiled module allocates, by evaluating the sizes in the compiler's stream IR."""

import operator
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.model.decoder import write_module
from compile_backends.iree.targets import target_flags
from compile_backends.iree.toolchain import compile_arguments
from search_spaces.arithmetic import round_up
from search_spaces.knobs import Config

_ARITHMETIC: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divui": operator.floordiv,
    "arith.divsi": operator.floordiv,
    "arith.maxui": max,
    "arith.maxsi": max,
    "arith.index_cast": int,
    "util.align": round_up,
}
_VALUE = r"%[\w.#-]+"


@dataclass(eq=False)
class _Buffer:
    size: int


_Known = int | _Buffer | Sequence[int] | None  # a size, an allocation on device 0, the shape of an argument, or neither


def stream_ir(backend: IreeBackend, config: Config) -> str:
    """Compiles as far as the phase that has planned all allocations and copies."""
    flags = [*target_flags(backend.subject.device, config["tp_degree"]), "--compile-to=stream", "--verify=false"]
    command = compile_arguments(backend.subject, Path("-"), Path("-"), [*flags, "--mlir-disable-threading"])
    source = write_module(backend.plan(config))
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


def peak_bytes(ir: str, function: str, *arguments: int | Sequence[int]) -> int:
    """The most that a call holds on device 0, if buffers go after their last use. A tensor is given as its shape."""
    peaks: list[int] = []
    _run(ir, function, arguments, set(), peaks)
    return max(peaks)


def _run(ir: str, function: str, arguments: Sequence[_Known], outer: set[_Buffer], peaks: list[int]) -> list[_Known]:
    found = re.search(rf"util\.func \w+ @{function}\(.*?\n(.*?)\n  }}", ir, re.DOTALL)
    assert found
    lines = found[1].splitlines()
    last_use = {name: number for number, line in enumerate(lines) for name in re.findall(_VALUE, line)}
    known: dict[str, _Known] = {f"%arg{n}": argument for n, argument in enumerate(arguments)}
    for number, line in enumerate(lines):
        if not (parsed := re.match(r"    (?:(%[\w.-]+)[^=]* = )?([\w.]+)(.*)", line)):
            continue
        result, operation, rest = parsed.groups()
        operands = [known.get(name) for name in re.findall(_VALUE, rest)]
        live = outer | {v for name, v in known.items() if isinstance(v, _Buffer) and last_use.get(name, 0) >= number}
        if operation == "util.return":
            return operands
        if operation == "util.call":
            results = _run(ir, re.findall(r"@(\w+)", rest)[0], operands, live, peaks)
            known |= {f"{result}#{n}": value for n, value in enumerate(results)}
        elif operation == "stream.resource.alloca" and "@d0" in rest:
            size = operands[-1]
            assert isinstance(size, int), line
            known[result] = _Buffer(size)
            peaks.append(size + sum(buffer.size for buffer in live))
        elif operation == "hal.buffer_view.dim" and isinstance(shape := operands[0], Sequence):
            known[result] = shape[int(re.findall(r"\[(\d+)\]", rest)[0])]
        elif operation == "arith.constant" and (literal := re.fullmatch(r" (-?\d+) : \w+", rest)):
            known[result] = int(literal[1])
        elif operation in _ARITHMETIC and None not in operands:
            known[result] = _ARITHMETIC[operation](*operands)
    return []
