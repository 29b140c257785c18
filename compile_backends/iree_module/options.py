"""The `backend` section of an `iree-module` study, and the call that it describes for each config."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import field_validator, model_validator

from compile_backends.iree.toolchain import new_name
from compile_backends.iree_module.runtime.call import check_input, file_of
from compile_backends.plugin import Config, FieldError, Section
from compile_backends.shared.user_commands.template import ARTIFACT, CONFIG, Template
from search_spaces.errors import hint
from search_spaces.study_file.definition import Arguments

_SCOPED = re.compile(r"(?:([\w.-]+)=)?(.+)", re.DOTALL)

_DECLARED_FUNCTION = re.compile(rb'(?:func|util)\.func\s+(?:public\s+)?@"?([\w$.]+)')
_SEARCHED_BYTES = 64 << 20


class ModuleOptions(Section):
    module: str | None = None
    function: str | None = None
    inputs: tuple[str, ...] | None = None
    parameters: tuple[str, ...] = ()  # each is a file, or scope=file
    fixed_flags: tuple[str, ...] = ()
    tokens_per_call: str = "1"  # a number, or a product such as "{batch} * 128"
    export: Arguments | None = None
    files: tuple[str, ...] = ()

    @field_validator("inputs", "parameters", "fixed_flags", "files", mode="before")
    @classmethod
    def _allow_one(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("parameters", mode="before")
    @classmethod
    def _allow_scopes_as_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        lists = {scope: files if isinstance(files, list) else [files] for scope, files in given.items()}
        return [f"{scope}={file}" for scope, files in lists.items() for file in files]

    @field_validator("fixed_flags")
    @classmethod
    def _check_flags(cls, flags: tuple[str, ...]) -> tuple[str, ...]:
        for number, flag in enumerate(flags):
            if not flag.startswith("-"):
                raise FieldError((number,), f"{flag!r} is not a flag; write it like --iree-opt-level=O3")
            if name := new_name(flag):
                raise FieldError((number,), f"{flag.partition('=')[0]} is now called {name}")
        return flags

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not self.module and not self.export:
            raise FieldError(("module",), "is required, unless an `export` command writes it")
        if self.export and ARTIFACT not in Template(self.export).names:
            raise FieldError(("export",), "must be given the folder to write to, as {artifact}")
        return self


def scope_and_file(parameter: str) -> tuple[str, str]:
    match = _SCOPED.fullmatch(parameter)
    return (match[1] or "", match[2]) if match else ("", "")


@dataclass(frozen=True)
class Call:
    """One config's call. A relative path is looked for in the `export` command's output, then in the study's folder."""

    options: ModuleOptions
    config: Config
    folder: Path
    exported: Path | None = None

    @property
    def module(self) -> Path:
        if self.options.module:
            return self._path(self.options.module)
        return next(iter(self._written("*.mlir*")), self._path("{artifact}/model.mlir"))

    @property
    def function(self) -> str | None:
        return self.options.function and self._fill(self.options.function)

    @property
    def inputs(self) -> list[str]:
        if self.options.inputs is None:
            return [f"@{file}" for file in self._written("*.npy")]
        files = [(text, file_of(text)) for text in self.options.inputs]
        return [
            f"{self._fill(text.removesuffix(file).removesuffix('@'))}@{self._path(file)}" if file else self._fill(text)
            for text, file in files
        ]

    @property
    def parameters(self) -> list[tuple[str, str]]:
        return [(scope, str(self._path(file))) for scope, file in map(scope_and_file, self.options.parameters)]

    @property
    def tokens_per_call(self) -> float:
        text = self._fill(self.options.tokens_per_call)
        try:
            if 0 < (tokens := math.prod(float(factor) for factor in text.split("*"))) < math.inf:
                return tokens
        except ValueError:
            pass
        raise FieldError(("backend", "tokens_per_call"), f"{text!r} is not a positive number or a product of them")

    def files(self) -> Iterator[tuple[str, Path]]:
        """Yields each file that the call uses, with the key of the `backend` section that names it."""
        yield "module", self.module
        yield from (("inputs", Path(file)) for file in map(file_of, self.inputs) if file)
        yield from (("parameters", Path(file)) for _, file in self.parameters)

    def check(self) -> None:
        """Raises FieldError for the mistakes that can be found before anything is compiled."""
        _ = self.tokens_per_call
        for number, text in enumerate(self.inputs):
            try:
                check_input(text)
            except ValueError as error:
                raise FieldError(("backend", "inputs", number), str(error)) from error
        if self.options.export:
            return
        for key, file in self.files():
            if not file.is_file():
                raise FieldError(("backend", key), f"cannot find {file}")
        if self.function and self.module.suffix == ".mlir" and self.module.stat().st_size < _SEARCHED_BYTES:
            names = [name.decode() for name in _DECLARED_FUNCTION.findall(self.module.read_bytes())]
            if names and self.function.removesuffix("$async") not in names:
                problem = f"{self.module.name} has no function {self.function!r}; {hint(self.function, names)}"
                raise FieldError(("backend", "function"), problem)

    def _fill(self, text: str) -> str:
        return Template((text,)).fill(self.config, {ARTIFACT: self.exported or self.folder})[0]

    def _path(self, text: str) -> Path:
        given = Path(self._fill(text)).expanduser()
        return self.exported / given if self.exported and (self.exported / given).exists() else self.folder / given

    def _written(self, pattern: str) -> list[Path]:
        """The exported files that match, in natural order: input_2 comes before input_10."""
        files = self.exported.glob(pattern) if self.exported else ()
        return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(9), file.name))


def shape_knobs(options: ModuleOptions, knobs: Collection[str]) -> set[str]:
    """The knobs that affect the module or its inputs. Raises FieldError for a placeholder that is not in `knobs`."""
    given = options.model_dump(include={"module", "function", "inputs", "parameters", "tokens_per_call", "export"})
    names: set[str] = set()
    for key, value in given.items():
        template = Template((value,) if isinstance(value, str) else value or ())
        own = [ARTIFACT, CONFIG] if key == "export" else [ARTIFACT] if options.export else []
        template.check(("backend", key), knobs, own)
        names |= template.names
    return names - {ARTIFACT}
