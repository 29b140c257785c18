"""Looks names up in a package's source."""

import ast
import functools
import importlib.util
from dataclasses import dataclass


@dataclass(frozen=True)
class Definition:
    module: str
    node: ast.AST  # a module, a class, a function, or what is assigned to


def statements(body):
    """Includes the statements under `if`, `try` and `with`, where lazy packages name what they export."""
    for statement in body:
        if isinstance(statement, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            for block in ("body", "handlers", "orelse", "finalbody"):
                yield from statements(getattr(statement, block, ()))
        else:
            yield statement


def definitions(scope):
    """What a module or a class defines itself, by name. A class's attributes on `self` count."""
    found = {}
    for statement in statements(scope.body):
        if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            found[statement.name] = statement
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            found |= {node.id: node for node in _stored(statement, ast.Name)}
    if isinstance(scope, ast.ClassDef):
        on_self = {node.attr: node for node in _stored(scope, ast.Attribute) if ast.unparse(node.value) == "self"}
        return on_self | found
    return found


def _stored(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind) and isinstance(node.ctx, ast.Store)]


def imports(nodes, package=""):
    """The dotted name behind each name that these statements import."""
    found = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            found |= {
                a.asname or a.name.split(".")[0]: a.name if a.asname else a.name.split(".")[0] for a in node.names
            }
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            found |= {alias.asname or alias.name: f"{origin}.{alias.name}" for alias in node.names}
    return found


class Source:
    """`root` is the folder that would be on the import path."""

    def __init__(self, root):
        self.root = root
        self._tree = functools.cache(lambda module: ast.parse(self.text(module)))

    def text(self, module):
        file = self._file(module)
        return file.read_text(encoding="utf-8") if file else ""

    def find(self, name):
        """Finds a dotted name, following re-exports and base classes. Returns None if it is not there."""
        if self._file(name) or (self.root / f"{name.replace('.', '/')}/").exists():  # or a namespace package
            return Definition(name, self._tree(name))
        outer, _, last = name.rpartition(".")
        owner = self.find(outer) if outer else None
        return owner and self.member(owner, last)

    def member(self, owner, name):
        if not isinstance(owner.node, ast.Module | ast.ClassDef):
            return None
        if node := definitions(owner.node).get(name):
            return Definition(owner.module, node)
        if isinstance(owner.node, ast.ClassDef):
            inherited = (self.member(base, name) for base in self._bases(owner))
            return next(filter(None, inherited), None)
        is_package = (file := self._file(owner.module)) and file.name == "__init__.py"
        package = owner.module if is_package else owner.module.rpartition(".")[0]
        origin = imports(statements(owner.node.body), package).get(name)
        return self.find(origin) if origin and origin != f"{owner.module}.{name}" else None

    def _bases(self, owner):
        names = [ast.unparse(base) for base in owner.node.bases]
        return filter(None, (self.find(f"{owner.module}.{name}") for name in names if name != owner.node.name))

    def _file(self, module):
        *packages, last = module.split(".")
        candidates = (self.root.joinpath(*packages, last, "__init__.py"), self.root.joinpath(*packages, f"{last}.py"))
        return next((file for file in candidates if file.is_file()), None)
