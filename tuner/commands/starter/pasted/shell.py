"""Follows a shell line or script, and finds the programs that it starts, also through `sh -c` or a container."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from compile_backends.base.command_line import CommandLine
from tuner.commands.starter.pasted.docker import in_container
from tuner.commands.starter.pasted.expansion import Scope
from tuner.commands.starter.pasted.shell_words import BREAK, expanded, statements

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_OPENERS, _CLOSERS = ("if", "for", "while", "until", "case"), ("fi", "done", "esac")
_FILLERS = ("$", "then", "do", "else", "elif", "{", "}", "!")
_SHELLS = ("sh", "bash", "zsh", "dash", "ash")
# The programs that only start another, each with a pattern of its options that take the next word.
_WRAPPERS = {
    "sudo": "-[ug]",
    "env": "-u|--unset",
    "nice": "-n",
    "timeout": "-[sk]",
    "taskset": "",
    "numactl": "-[CNmip]|--(physcpubind|cpunodebind|membind|interleave)",
    "uv run": "-p|--(with|python|project|extra|group)",
    "uvx": "-p|--(with|python|from)",
    "conda run": "-[np]|--(name|prefix)",
    "srun": "-[AcCGJnNpt]|--(account|cpus-per-task|gpus|gres|job-name|mem|nodes|ntasks|partition|time)",
    **dict.fromkeys(("exec", "nohup", "time", "setsid", "stdbuf", "tini", "dumb-init", "poetry run"), ""),
}
_WITH_AN_OPERAND = ("timeout", "taskset")
_PINNING = ("numactl", "taskset")


def commands_in(text: str, outer: CommandLine, values: dict[str, str] | None = None) -> Iterator[CommandLine]:
    """`outer` is the shell's own setting, and `values` are variables that it has without exporting them."""
    scope = Scope({**outer.variables, **(values or {})}, unknown=set(outer.unknown), folder=outer.folder)
    exported = list(outer.variables)
    depth = 0
    follows_a_test = False
    for statement in statements(text):
        words = list(itertools.dropwhile(_FILLERS.__contains__, statement))
        depth += sum((word in _OPENERS) - (word in _CLOSERS) for word in words[:1])
        is_export = words[:1] == ["export"]
        count = next((at for at, word in enumerate(words) if not _ASSIGNMENT.fullmatch(word)), len(words))
        if is_export or count == len(words):
            exported += [word.partition("=")[0] for word in words[1:]] if is_export else []
            _assign(words, scope, is_sure=depth <= 0 and not follows_a_test)
        elif words[0] == "unset":
            exported = [name for name in exported if name not in words]
        elif words[0] == "cd":
            scope.folder = str(PurePosixPath(scope.folder, *expanded(words[-1], scope)))
        else:
            own = dict(_assigned(word, scope) for word in words[:count])
            variables = {name: scope.value_of(f"${name}") for name in exported} | own
            arguments = [each for word in words[count:] for each in expanded(word, scope)]
            found = replace(outer, words=arguments, variables=variables, has_program=True, folder=scope.folder)
            yield from started_by(replace(found, unknown=frozenset(scope.unknown), notes=[*outer.notes, *scope.notes]))
        follows_a_test = words[:1] in (["["], ["[["], ["test"])


def started_by(command: CommandLine) -> Iterator[CommandLine]:
    """The command itself, or those that it only starts."""
    program, *rest = command.words or [""]
    name = PurePosixPath(program).name
    script = next((at + 1 for at, word in enumerate(rest) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), len(rest))
    if wrapper := next((each for each in (name, " ".join([name, *rest[:1]])) if each in _WRAPPERS), None):
        yield from started_by(_unwrapped(command, wrapper))
    elif name in _SHELLS and rest[script:]:
        text, *arguments = rest[script + 1 :] if rest[script] == "--" and rest[script + 1 :] else rest[script:]
        values = {str(number): word for number, word in enumerate(arguments)}
        yield from commands_in(text, command, values | dict.fromkeys("@*", BREAK.join(arguments[1:])))
    elif inner := in_container(command):
        yield from started_by(inner)
    else:
        yield command


def _unwrapped(command: CommandLine, wrapper: str) -> CommandLine:
    words = list(command.words[len(wrapper.split()) :])
    variables = dict(command.variables)
    while words and (words[0].startswith("-") or _ASSIGNMENT.fullmatch(words[0])):
        if assigned := _ASSIGNMENT.fullmatch(word := words.pop(0)):
            variables[assigned[1]] = assigned[3]
        elif words and re.fullmatch(_WRAPPERS[wrapper], word):
            variables.pop(words.pop(0), None)  # `env -u NAME` unsets it
    notes = [f"Left out {wrapper}: start `tuner run` under it instead."] if wrapper in _PINNING else []
    words = words[1:] if wrapper in _WITH_AN_OPERAND else words
    return replace(command, words=words, variables=variables, has_program=True, notes=[*command.notes, *notes])


def _assign(words: list[str], scope: Scope, *, is_sure: bool) -> None:
    """Whether a branch is taken cannot be told, so what it sets is unknown."""
    for word in filter(_ASSIGNMENT.fullmatch, words):
        name, value = _assigned(word, scope)
        scope.values[name] = value
        if not is_sure:
            scope.forget(name)


def _assigned(word: str, scope: Scope) -> tuple[str, str]:
    name, _, text = word.partition("=")
    before = scope.value_of(f"${name[:-1]}") if name.endswith("+") else ""
    if text.startswith("("):
        items = [each for line in statements(text[1:-1]) for item in line for each in expanded(item, scope)]
        return name.rstrip("+"), BREAK.join(filter(None, [before, *items]))
    return name.rstrip("+"), before + " ".join(expanded(text, scope, split=False))
