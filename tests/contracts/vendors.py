"""Where a vendor's real source comes from. Nothing here is installed or run."""

import functools
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import platformdirs
import pytest

from compile_backends.vllm.platforms import NEWEST_RELEASE
from storage.file_lock import temporary_lock
from tests.contracts.source import Source

_DOWNLOAD = ("download", "--quiet", "--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--retries=3")
# These get the same wheel on every machine.
_PLATFORM = ("--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64", "--python-version=3.11")


@functools.cache
def vllm():
    """The newest release that we plan for, or the checkout of any release from 0.15 on that VLLM_SOURCE names."""
    return wheel("vllm", "{}.{}.0".format(*NEWEST_RELEASE), "VLLM_SOURCE")


def wheel(distribution, version, variable):
    """The release's source, kept in the user's cache folder, unless the environment `variable` names a checkout."""
    if os.environ.get(variable):
        return checkout(distribution, variable)
    folder = platformdirs.user_cache_path("tuner-contracts", ensure_exists=True) / f"{distribution}-{version}"
    with temporary_lock(Path(f"{folder}.lock")):  # tests run in several processes
        if not folder.exists() and (cause := _unpack(f"{distribution}=={version}", folder)):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"cannot download {distribution} {version} ({cause}); {variable} can name a checkout")
    return Source(folder)


def checkout(distribution, variable):
    """The source in a local checkout, for a package that has no wheel to download."""
    if not (path := os.environ.get(variable)):
        pytest.skip(f"{distribution} is not on PyPI: set {variable} to a checkout of it")
    assert Path(path).is_dir(), f"{variable} is {path}, which is not a folder"
    return Source(Path(path, "src") if Path(path, "src").is_dir() else Path(path))


def _unpack(requirement, folder):
    """Keeps only the wheel's Python files. Returns the cause if it cannot be downloaded."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        command = [sys.executable, "-m", "pip", *_DOWNLOAD, *_PLATFORM, "--dest", scratch, requirement]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return done.stderr.strip().splitlines()[-1]
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as archive:
            archive.extractall(Path(scratch, "source"), [name for name in archive.namelist() if name.endswith(".py")])
        Path(scratch, "source").rename(folder)
    return None
