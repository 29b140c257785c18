"""Follows a shell line or script, and finds the programs that it starts, also through `sh -c` or a container."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from compile_backends.base.command_line import CommandLine
from search_spaces.errors import InputError
from tuner.commands.starter.pasted.docker import in_container
from tuner.commands.starter.pasted.expansion import REFERENCE, Scope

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


# Splits shell text into statements and words. `shlex` would lose which parts of a word were quoted.

BREAK = "\0"  # separates the words within one value, as of an array
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_PIECE = rf"""{_QUOTED}|{REFERENCE}|\\.|[^\s;&|<>()'"\\]"""
_TOKEN = re.compile(
    rf"""[^\S\n]+|\#[^\n]*
    |(?:\d|&)?[<>]+[&|]?[ \t]*(?:{_PIECE})*+
    |(?P<end>[;&|\n()])
    |(?P<word>\w+\+?=\((?:{_QUOTED}|[^)'"])*+\)|(?:{_PIECE})++)""",
    re.VERBOSE | re.DOTALL,
)
_CONTINUATION = re.compile(r"\\[ \t]*(?:#.*)?\n|[ \t][`^][ \t]*\n")  # also PowerShell's and cmd's
_PROMPT = re.compile(r"(?m)^(?:\([\w.-]+\) )?\[?[\w.-]+@[\w.-]+[: ][^\s$#]*[$#] |^!(?=\w)")  # or a notebook's mark
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*#.*\n")
_HERE_DOCUMENT = re.compile(r"""(?ms)<<-?[ \t]*(["']?)(\w+)\1([^\n]*\n).*?^[ \t]*\2$""")


def statements(text: str) -> list[list[str]]:
    """The words of each statement as they were written, with their quotes. Redirections are left out."""
    text = _HERE_DOCUMENT.sub(r"\3", "\n".join(text.splitlines()) + "\n")
    text = _COMMENT_LINE.sub("", _PROMPT.sub("", text))
    found: list[list[str]] = []
    is_new = True
    for word in _words(_CONTINUATION.sub(" ", text)):
        # A line that starts with an option has lost the backslash before it.
        if word is not None and is_new and not (found and word.startswith("-")):
            found.append([])
        if word is not None:
            found[-1].append(word)
        is_new = word is None
    return found


def expanded(word: str, scope: Scope, *, split: bool = True) -> list[str]:
    """The word without its quotes. A variable outside quotes may make it several words, or none."""
    pieces = re.findall(_PIECE, word, re.DOTALL)
    words = "".join(_unquoted(piece, scope, split) for piece in pieces).split(BREAK)
    is_empty_on_purpose = words == [""] and word.endswith(("'", '"')) and "@" not in word
    return words if is_empty_on_purpose else [each for each in words if each]


def _words(text: str) -> Iterator[str | None]:
    """None marks the end of a statement."""
    position = 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise InputError("cannot read the command: no closing quotation")  # never quote it: it may hold a key
        if token["word"] or token["end"]:
            yield token["word"]
        position = token.end()


def _unquoted(piece: str, scope: Scope, split: bool) -> str:
    if piece.startswith("'"):
        return piece[1:-1]
    if piece.startswith('"'):
        inner = rf"""\\([$`"\\])|{REFERENCE}"""
        return re.sub(inner, lambda match: match[1] or scope.value_of(match[0]), piece[1:-1])
    if len(piece) == 1 or piece.startswith("\\"):
        return piece[-1]
    value = scope.value_of(piece)
    return re.sub(r"\s+", BREAK, value) if split and value != piece else value
