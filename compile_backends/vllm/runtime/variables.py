"""Prints the environment variables that the installed vLLM declares, as JSON. They are read from its source."""

from __future__ import annotations

import importlib.util
import json
import re
from pathlib import Path


def declared() -> list[str]:
    spec = importlib.util.find_spec("vllm")
    files = (
        file for folder in (spec and spec.submodule_search_locations) or () for file in Path(folder).glob("envs.py")
    )
    return sorted({name for file in files for name in re.findall(r"\bVLLM_\w+", file.read_text("utf-8"))})


if __name__ == "__main__":
    print(json.dumps(declared()))
