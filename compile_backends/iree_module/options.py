"""The `backend` section of an `iree-module` study."""

import re
from typing import Any, Self

from pydantic import field_validator, model_validator

from compile_backends.iree.renamed_flags import new_name
from compile_backends.plugin import FieldError, Section
from compile_backends.shared.user_commands.template import ARTIFACT, Arguments, Template

_SCOPED = re.compile(r"(?:([\w.-]+)=)?(.+)", re.DOTALL)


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
