"""Identifies a version of our own code, for use in a cache key.

Only what the code does counts. Moving a file, or rewording its comments and docstrings, keeps users' caches valid.
"""

import ast
import functools
import hashlib
from pathlib import Path

import yaml

_ROOT = Path(__file__).parents[1]
_FIRST_RELEASE = Path(__file__).with_name("first_release_digests.yaml")


@functools.cache
def source_digest(*names: str) -> str:
    """Digests these files and folders of `compile_backends`, so that nobody has to raise a version by hand."""
    paths = [_ROOT / name for name in names]
    files = {file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])}
    outlines = sorted(repr(_outline(ast.parse(file.read_bytes()))) for file in files)
    digest = hashlib.sha256("".join(outlines).encode()).hexdigest()
    return str(yaml.safe_load(_FIRST_RELEASE.read_text()).get(digest, digest))


def _outline(node: object) -> object:
    """The syntax tree without docstrings and imports, and without the empty fields that vary between Pythons."""
    if isinstance(node, list):
        return [_outline(child) for child in node if not _is_ignored(child)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _outline(value)) for name, value in ast.iter_fields(node) if value not in (None, [])]
    return type(node).__name__, fields


def _is_ignored(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Import | ast.ImportFrom)
