"""Runs an interpreter as in its activated environment. Engines look for their tools, such as ninja, on the PATH."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path


def activation(python: str, variables: Mapping[str, str | None]) -> dict[str, str]:
    """What activating the interpreter's environment sets, where `variables` are the process's own."""
    path = variables.get("PATH") or os.environ.get("PATH", os.defpath)
    if not (program := shutil.which(python, path=path)):
        return {}
    programs = Path(program).absolute().parent  # not resolved: a virtual environment's interpreter is a link
    root = programs.parent
    in_front = {"PATH": f"{programs}{os.pathsep}{path}"}
    if (root / "pyvenv.cfg").is_file():
        return in_front | {"VIRTUAL_ENV": str(root)}
    if (root / "conda-meta").is_dir():
        return in_front | {"CONDA_PREFIX": str(root)}
    # Moved to the front, a folder such as /usr/bin would hide the tools that the user has put before it.
    return {} if str(programs) in path.split(os.pathsep) else in_front
