"""`probe DRIVER` prints what IREE finds on this machine, as JSON."""

import hashlib
import json
import platform
import re
import subprocess
import sys
from importlib import metadata

from compile_backends.iree.runtime.devices import attached, cpu_field, cpu_flags, kind_attached

_VECTOR_FEATURES = ("avx", "sse", "ssse", "amx", "fma", "f16c", "bmi", "asimd", "sve", "sme", "i8mm", "bf16", "fphp")


def _cpu() -> str:
    usable = sorted(flag for flag in cpu_flags() if flag.startswith(_VECTOR_FEATURES))
    features = hashlib.sha256(" ".join(usable).encode()).hexdigest()[:8]
    return f"{platform.machine()} {cpu_field('model name', 'CPU part') or platform.processor()} ({features})"


def _llvm_host(compiler: str) -> dict[str, str]:
    """Returns the values of the `--iree-llvmcpu-target-*` flags that `host` stands for on this machine."""
    flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    flags += ["--iree-llvmcpu-target-cpu=host", "--compile-to=preprocessing"]
    answer = subprocess.run([compiler, "-", *flags], input="", capture_output=True, text=True, check=False).stdout
    fields = {"cpu": "cpu", "cpu-features": "cpu_features", "triple": "target_triple"}
    return {flag: found[1] for flag, name in fields.items() if (found := re.search(rf'\b{name} = "([^"]+)"', answer))}


def main(driver: str) -> None:
    from iree.compiler.tools.binaries import find_tool  # exports have no compiler

    count, problem = attached(driver)
    found = {
        "versions": {name: metadata.version(name) for name in ("iree-base-compiler", "iree-base-runtime")},
        "packages": {name: metadata.version(name) for name in ("iree-base-runtime", "numpy", "ml_dtypes")},
        "python": platform.python_version(),
        "compiler": find_tool("iree-compile"),
        "cpu": _cpu(),
        "llvm": _llvm_host(find_tool("iree-compile")) if driver == "local-task" else {},
        "device_count": count,
        "device_name": kind_attached(driver) if count else "",
        "problem": problem,
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
