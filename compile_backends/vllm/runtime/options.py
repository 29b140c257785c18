"""`options [PLUGIN]` prints the long options of the installed `vllm serve`, as JSON.

They are read from the source, because importing vLLM takes many seconds and needs a device.
"""

from __future__ import annotations

import ast
import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path

# The files that have defined them, in any release from 0.15 on.
_OF_VLLM = ("engine/arg_utils.py", "entrypoints/cli/serve.py", "entrypoints/*/cli_args.py")
_OF_A_PLUGIN = ("platform*.py",)


def options_in(package: str, patterns: tuple[str, ...]) -> Iterator[str]:
    spec = importlib.util.find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        for file in (file for pattern in patterns for file in Path(folder).glob(pattern)):
            for node in ast.walk(ast.parse(file.read_bytes())):
                yield from _defined_by(node)


def _defined_by(node: ast.AST) -> Iterator[str]:
    """An option is added by name, or is a field of one of the HTTP server's dataclasses."""
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "add_argument":
        names = (str(argument.value) for argument in node.args if isinstance(argument, ast.Constant))
        yield from (name[2:] for name in names if name.startswith("--"))
    elif isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs"):
        yield from (ast.unparse(field.target) for field in node.body if isinstance(field, ast.AnnAssign))


if __name__ == "__main__":
    found = [*options_in("vllm", _OF_VLLM), *(name for each in sys.argv[1:] for name in options_in(each, _OF_A_PLUGIN))]
    print(json.dumps(sorted({name.replace("_", "-") for name in found})))
