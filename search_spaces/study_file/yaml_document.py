"""Reads YAML or JSON without YAML's guesses, and remembers the line of every value.

A plain scalar becomes a number or a boolean only if it would be written back the same way. So `on`, `no`, `010`,
`1.10` and `1e3` stay text until a field says what they are.
"""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from search_spaces.errors import InputError
from search_spaces.section import plain_key
from search_spaces.units import MIB

_MAX_BYTES, _MAX_VALUES, _MAX_DEPTH = MIB, 20_000, 20
_WORDS = {"true": True, "false": False, **dict.fromkeys(("", "~", "null", "Null", "NULL"))}
_PASTED_SPACE = re.compile(r"^[ -]*+(?:[\w-]++:)?[\xa0\u2002-\u200b\u202f\u3000]", re.MULTILINE)
# Common causes of a syntax error, which the parser's own message would not name.
_CULPRITS = {
    r"\t": "it has a tab, and YAML needs spaces",
    r"^\s*//": "a comment starts with #, not //",
    r"^```": "remove the ``` lines",
}


class YamlDocument:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[tuple[str, ...], int] = {}
        self._values = self._characters = 0
        text = _read_text(path)
        if pasted := _PASTED_SPACE.search(text):  # it would silently change what belongs under which key
            raise self._error(_line_at(text, pasted.start()), "it has a no-break or special space; type a plain one")
        try:
            self._check_depth(text)
            root = yaml.compose(text, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            cause = ", ".join(filter(None, [error.context, error.problem]))
            raise self._syntax_error(text, mark.line if mark else 0, cause) from error
        except yaml.reader.ReaderError as error:
            raise self._error(_line_at(text, error.position), "not text: it has a control character") from error
        except (ValueError, OverflowError) as error:  # an escape such as \U99999999 names no character
            raise InputError(f"{path} is not valid YAML: {error}") from error
        self.content: Any = self._convert(root, ()) if root else None

    def place_of(self, field: Sequence[object]) -> str:
        """Returns the file and line of a field. For a field that is absent, it is the line of the enclosing section."""
        keys = tuple(map(plain_key, field))
        line = next((self._lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self._lines), None)
        return f"{self.path}, line {line}" if line else str(self.path)

    def _syntax_error(self, text: str, index: int, cause: str) -> InputError:
        for number, line in reversed(list(enumerate(text.split("\n"), 1))[max(0, index - 1) : index + 1]):
            for pattern, culprit in _CULPRITS.items():
                if re.search(pattern, line):
                    return self._error(number, f"not valid YAML: {culprit}")
        return self._error(index + 1, f"not valid YAML: {cause}")

    def _check_depth(self, text: str) -> None:
        depth = 0
        for count, event in enumerate(yaml.parse(text, Loader=yaml.BaseLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            self._check_size(count, depth, event.start_mark)

    def _check_size(self, values: int, depth: int, mark: Any) -> None:
        if values > _MAX_VALUES or self._characters > _MAX_BYTES or depth > _MAX_DEPTH:
            raise self._error(mark.line + 1, "too many values or too deeply nested, once aliases are expanded")

    def _convert(self, node: yaml.Node, field: tuple[str, ...]) -> Any:
        self._values += 1
        self._check_size(self._values, len(field), node.start_mark)
        self._lines.setdefault(field, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return self._text(node) if node.style else plain_scalar(self._text(node))
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*field, str(number))) for number, item in enumerate(node.value)]
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(line, "a key must be a name; quote text that has braces")
            if (name := self._text(key)) in mapping:
                raise self._error(line, f"{name} is given twice")
            self._lines[*field, plain_key(name)] = line
            mapping[name] = self._convert(value, (*field, plain_key(name)))
        return _with_merged(mapping)

    def _text(self, node: yaml.ScalarNode) -> str:
        self._characters += len(node.value)
        with contextlib.suppress(UnicodeError):
            if "\0" not in node.value:  # the round trip joins the surrogate pairs that JSON escapes produce
                return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        raise self._error(node.start_mark.line + 1, "an escape gives a character that text cannot hold")

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def _with_merged(mapping: dict[str, Any]) -> dict[str, Any]:
    """Applies YAML's merge key, `<<`. The mapping's own keys win, and then those of the earlier merged mappings."""
    given = mapping.get("<<")
    merged = given if isinstance(given, list) else [given]
    if not all(isinstance(other, dict) for other in merged):
        return mapping
    own = {key: value for key, value in mapping.items() if key != "<<"}
    return {key: value for other in (*reversed(merged), own) for key, value in other.items()}


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    for kind in (int, float):
        try:
            if str(number := kind(text)) == text and text[-1].isdigit():
                return number
        except ValueError:
            continue
    return text


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, which no study file needs")
    try:
        text = data.decode(json.detect_encoding(data))  # YAML allows the same encodings as JSON
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from error
    # JSON may be indented with tabs, which YAML forbids.
    return text.replace("\t", " ") if text.lstrip().startswith("{") else text
