"""Identifies a version of our own code, for use in a cache key.

Only what the code does counts. Moving a file, or rewording its comments and docstrings, keeps users' caches valid.
"""

import ast
import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_OUR_PACKAGES = ("compile_backends", "search_spaces")


@dataclass(frozen=True)
class _Import:
    bound_to: str
    name: str  # what is taken from the module; empty for the module itself
    module: Path | str  # a file of ours, or the name of a library's module


@dataclass(frozen=True)
class _Module:
    code: str  # a digest of all but its imports
    imports: list[_Import]


@functools.cache
def source_digest(*names: str, package: Path = _PACKAGE) -> str:
    """Digests these files and folders of `compile_backends`, and all our code that they import, however indirectly."""
    paths = [package / name for name in names]
    unread = [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]
    modules: dict[Path, _Module] = {}
    while unread:
        if (file := unread.pop()) not in modules:
            modules[file] = _read(file, root=package.parent)
            unread += [each.module for each in modules[file].imports if isinstance(each.module, Path)]

    def identity(imported: _Import) -> tuple[str, str, str]:
        """One of our modules is known by its code, so that its place does not matter."""
        source = modules[imported.module].code if isinstance(imported.module, Path) else imported.module
        return imported.bound_to, imported.name, source

    return _digest(sorted((module.code, sorted(map(identity, module.imports))) for module in modules.values()))


@functools.cache
def _read(file: Path, root: Path) -> _Module:
    tree = ast.parse(file.read_bytes())
    return _Module(_digest(_outline(tree)), list(_imports(tree, root)))


def _imports(tree: ast.Module, root: Path) -> Iterator[_Import]:
    """Relative imports are not followed; the linter forbids them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield _Import(alias.asname or alias.name, "", _find(alias.name, root) or alias.name)
        elif isinstance(node, ast.ImportFrom) and node.module:
            for alias in node.names:
                if submodule := _find(f"{node.module}.{alias.name}", root):
                    yield _Import(alias.asname or alias.name, "", submodule)
                else:
                    yield _Import(alias.asname or alias.name, alias.name, _find(node.module, root) or node.module)


def _find(module: str, root: Path) -> Path | None:
    """None for a library's module, which may be installed beside ours."""
    parts = module.split(".")
    path = root.joinpath(*parts)
    files = (path / "__init__.py", path.with_suffix(".py")) if parts[0] in _OUR_PACKAGES else ()
    return next(filter(Path.is_file, files), None)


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


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
