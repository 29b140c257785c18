"""The hardware that a module needs, as the compiler resolves its flags. An export checks it before it starts."""

import json
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compile_backends.iree.toolchain import compile_arguments
from compile_backends.plugin import Subject

FILE = "target.json"
_TARGET_FLAG = re.compile(r"--iree-(hal-(local-)?target-|(llvmcpu|rocm|hip|cuda)-target)")
_ANSWER_SECONDS = 60
# Maps LLVM's names of instruction sets to Linux's. Those that /proc/cpuinfo does not list are left out.
_FEATURES = {
    **{name: name for name in ("ssse3", "sse4a", "popcnt", "movbe", "bmi2", "f16c", "fma", "gfni", "avx", "avx2")},
    **{f"avx512{name}": f"avx512{name}" for name in ("f", "cd", "bw", "dq", "vl", "ifma", "vbmi")},
    **{f"avx512{name}": f"avx512_{name}" for name in ("vbmi2", "vnni", "bitalg", "vpopcntdq", "bf16", "fp16")},
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "avxvnni": "avx_vnni",
    "neon": "asimd",
    "dotprod": "asimddp",
    "fullfp16": "asimdhp",
    "fp16fml": "asimdfhm",
    "rdm": "asimdrdm",
    **{name: name for name in ("bf16", "i8mm", "sve", "sve2", "sme")},
}


def record(subject: Subject, flags: Sequence[str], module_folder: Path) -> None:
    """Records the target while the module is built, because the export may be written on another machine."""
    (module_folder / FILE).write_text(json.dumps(_resolve(subject, flags)))


def recorded(module_folder: Path) -> dict[str, Any]:
    return dict(json.loads((module_folder / FILE).read_text()))


def _resolve(subject: Subject, flags: Sequence[str]) -> dict[str, Any]:
    """Returns an empty dict if the compiler refuses the flags. Compiling the module then reports the error."""
    asked = [*filter(_TARGET_FLAG.match, flags), "--compile-to=preprocessing"]
    arguments = compile_arguments(subject, Path("-"), Path("-"), asked)
    answer = subprocess.run(arguments, input="", capture_output=True, text=True, timeout=_ANSWER_SECONDS, check=False)
    if gpu := re.search(r'\barch = "(\w+)"', answer.stdout):
        return {"architecture": gpu[1]}
    if not (triple := re.search(r'target_triple = "(\w+)', answer.stdout)):
        return {}
    listed = re.findall(r'([+-])([\w.-]+)[,"]', "".join(re.findall(r'cpu_features = "([^"]*")', answer.stdout)))
    signs = {name: sign for sign, name in listed}  # the last mention of a feature wins
    features = sorted(linux for llvm, linux in _FEATURES.items() if signs.get(llvm) == "+")
    return {"architecture": triple[1].replace("arm64", "aarch64"), "features": features}
