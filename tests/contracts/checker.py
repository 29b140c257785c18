"""Checks stand-ins and workers against a vendor's source. Each check returns its findings as sentences."""

import ast
from dataclasses import dataclass

from tests.contracts.source import definitions, imports

REQUIRED, COMPUTED = "required", "computed"


@dataclass(frozen=True)
class Signature:
    positional: list  # without `self` or `cls`
    defaults: dict  # for each named parameter: the text of a literal, REQUIRED or COMPUTED
    open_ended: bool  # the function takes **keywords

    @staticmethod
    def of(function):
        given = function.args
        positional = [parameter.arg for parameter in (*given.posonlyargs, *given.args)]
        defaults = dict(zip(positional, [None] * (len(positional) - len(given.defaults)) + given.defaults, strict=True))
        defaults |= {p.arg: default for p, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)}
        if positional[:1] in (["self"], ["cls"]):
            del defaults[positional.pop(0)]
        return Signature(positional, {name: _text(value) for name, value in defaults.items()}, bool(given.kwarg))

    @property
    def required(self):
        return [name for name, default in self.defaults.items() if default == REQUIRED]

    def differences_from(self, real):
        """A stand-in may lack some of the real function's parameters, but may not differ in any other way."""
        for name, default in self.defaults.items():
            if name not in real.defaults:
                yield f"has no parameter {name}"
            elif default != real.defaults[name] and default != REQUIRED and real.defaults[name] != COMPUTED:
                yield f"has {name}={real.defaults[name]}, not {default}"
        if self.positional != real.positional[: len(self.positional)]:
            yield f"takes {real.positional} in this order, not {self.positional}"
        yield from (f"needs {name}" for name in real.required if name not in self.defaults)
        if self.open_ended and not real.open_ended:
            yield "takes no other keywords"

    def objections_to(self, call, passed_on=()):
        """Libraries swallow keywords that they do not know, so one must be a parameter, or be named in `passed_on`."""
        keywords = [keyword.arg for keyword in call.keywords]
        allowed = {None, *self.defaults, *(passed_on if self.open_ended else ())}
        yield from (f"has no parameter {name}" for name in keywords if name not in allowed)
        if len(call.args) > len(self.positional):
            yield f"takes {len(self.positional)} positional arguments, not {len(call.args)}"
        if None not in keywords and not any(isinstance(argument, ast.Starred) for argument in call.args):
            given = {*self.positional[: len(call.args)], *keywords}
            yield from (f"needs {name}" for name in self.required if name not in given)


def _text(default):
    if default is None:
        return REQUIRED
    try:
        return repr(ast.literal_eval(default))
    except ValueError:
        return COMPUTED


def check_stand_in(folder, package, real):
    """Every public name that the stand-in `package` under `folder` defines must also be in `real`."""
    files = sorted(folder.joinpath(*package.split(".")).rglob("*.py"))
    assert files, f"{folder} has no package {package}"
    problems = []
    for file in files:
        parts = [part for part in file.relative_to(folder).with_suffix("").parts if part != "__init__"]
        if not any(part.startswith("_") for part in parts):
            problems += _compare(".".join(parts), ast.parse(file.read_text()), real)
    return problems


def _compare(name, ours, real):
    if not (theirs := real.find(name)):
        yield f"{name} does not exist"
    elif isinstance(ours, ast.Module | ast.ClassDef):
        for member, node in definitions(ours).items():
            if not member.startswith("_") or real.member(theirs, member):
                yield from _compare(f"{name}.{member}", node, real)
    elif isinstance(ours, ast.FunctionDef) and _is_callable(ours) != _is_callable(theirs.node):
        yield f"{name} is {'' if _is_callable(theirs.node) else 'not '}a function"
    elif _is_callable(ours):
        yield from (f"{name} {text}" for text in Signature.of(ours).differences_from(Signature.of(theirs.node)))


def check_worker(files, package, real, passed_on=()):
    """What these files import from `package` must be in `real`, and be called as it can be.

    This sees no further than imported names and their attributes; what objects have is left to `check_stand_in`.
    `passed_on` are keywords that the vendor hands to another library.
    """
    problems, seen = set(), False
    for file in files:
        nodes = list(ast.walk(ast.parse(file.read_text())))
        imported = imports(nodes)
        names = {node: name for node in nodes if f"{(name := _dotted(node, imported))}.".startswith(f"{package}.")}
        used = {*names.values(), *(name for name in imported.values() if name.startswith(f"{package}."))}
        seen |= bool(used)
        problems |= {f"{file.name}: {name} does not exist" for name in used if _is_absent(name, real)}
        for call in (node for node in nodes if isinstance(node, ast.Call) and node.func in names):
            if function := _function(names[call.func], real):
                objections = Signature.of(function).objections_to(call, passed_on)
                problems |= {f"{file.name}: {names[call.func]} {text}" for text in objections}
    assert seen, f"none of the files uses {package}"
    return sorted(problems)


def _dotted(node, imported):
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value, imported)):
        return f"{owner}.{node.attr}"
    return imported.get(node.id) if isinstance(node, ast.Name) else None


def _is_absent(name, real):
    """An attribute of a variable is never counted as absent, because the source does not show those."""
    owner = real.find(name.rpartition(".")[0]) if "." in name else None
    return not real.find(name) and not (owner and isinstance(owner.node, ast.Name | ast.Attribute))


def _function(name, real):
    found = real.find(name)
    if found and isinstance(found.node, ast.ClassDef):
        found = real.member(found, "__init__")
    return found.node if found and _is_callable(found.node) else None


def _is_callable(node):
    return isinstance(node, ast.FunctionDef) and not any("property" in ast.unparse(d) for d in node.decorator_list)
