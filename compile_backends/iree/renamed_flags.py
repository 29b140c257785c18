"""Compiler flags that older reports and scripts still use."""

# Maps old prefixes to new ones. The compiler's own guess for --iree-hip-target is --iree-cuda-target.
_RENAMED = {
    "--iree-hip-": "--iree-rocm-",
    "--iree-hal-cuda-llvm-target-arch": "--iree-cuda-target",
    "--iree-rocm-target-chip": "--iree-rocm-target",
    "--iree-flow-enable-aggressive-fusion": "--iree-dispatch-creation-enable-aggressive-fusion",
    "--iree-flow-enable-fuse-": "--iree-dispatch-creation-enable-fuse-",
    "--iree-global-opt-enable-fuse-horizontal-": "--iree-dispatch-creation-enable-fuse-horizontal-",
    "--iree-opt-splat-parameter-archive-export-file": "--iree-opt-splat-parameters",
}


def new_name(flag: str) -> str | None:
    name = flag.partition("=")[0]
    return next((new + name.removeprefix(old) for old, new in _RENAMED.items() if name.startswith(old)), None)
