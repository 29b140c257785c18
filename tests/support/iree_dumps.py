"""Compiles for a GPU, and reads the compiler's dumps."""

import subprocess

from compile_backends.iree.targets import target_flags
from compile_backends.iree.toolchain import compile_arguments
from compile_backends.iree.tuning.dumps import dump_flags, read_dispatches


def dispatches_of(backend, config, folder):
    """The dispatches of the module that a study builds for this config."""
    folder.mkdir(parents=True, exist_ok=True)
    command = backend.build_steps(config, backend.probe())[0].command(folder, {})
    return _compile(backend, command.arguments, folder)


def dispatches_in(backend, source, folder, *flags):
    """The dispatches of a piece of MLIR, compiled for the backend's device."""
    (folder / "source.mlir").write_text(source)
    flags = [*target_flags(backend.subject.device, 1), *flags]
    return _compile(backend, compile_arguments(backend.subject, "source.mlir", "module.vmfb", flags), folder)


def _compile(backend, arguments, folder):
    command = [*arguments, *dump_flags(folder / "dumps")]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:3000]
    return read_dispatches(folder / "dumps", backend.subject.device.architecture)
