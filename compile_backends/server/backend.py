"""The `server` backend: any program that speaks the OpenAI API, through the user's own commands."""

import re
from dataclasses import replace
from pathlib import Path

from pydantic import field_validator

from compile_backends.plugin import (
    LOOPBACK,
    PORT,
    CommandLine,
    Config,
    Deployment,
    EngineBackend,
    FieldError,
    Folders,
    KeyGuard,
    Pace,
    RunningCommand,
    Section,
    Server,
    Site,
    Subject,
)
from compile_backends.runtime.serving.access import API_KEY_VARIABLE
from compile_backends.server import sglang_command
from compile_backends.shared.user_commands import scripts
from compile_backends.shared.user_commands.backend import UserCommandsBackend
from search_spaces.study_file.definition import Arguments

_KEY_VARIABLES = {"llama-server": "LLAMA_API_KEY", "vllm": "VLLM_API_KEY"}  # by the name of the program
_ON_PORT = f"The server listens on port {PORT}, or on the one in `PORT`."
_WITH_HOST = f"It binds {LOOPBACK}, or the address in `BIND_ADDRESS`, which the container sets to 0.0.0.0."
_WITHOUT_HOST = (
    "The study's `serve` command has no `{host}`, so the server binds its own default address. If that is loopback, "
    "nothing can reach it in a container: add its option for 0.0.0.0 to the Dockerfile's last line."
)


class ServerOptions(Section):
    compile: Arguments | None = None
    serve: Arguments
    files: tuple[str, ...] = ()
    ready: str = "/health"
    image: str | None = None
    api_key_variable: str | None = None

    @field_validator("ready")
    @classmethod
    def _is_a_path(cls, given: str) -> str:
        if not re.fullmatch(r"/[!-~]*", given):
            raise ValueError("expected a path on the server, such as /health or /v1/models")
        return given

    @field_validator("image")
    @classmethod
    def _is_an_image(cls, given: str | None) -> str | None:
        if given is not None and not re.fullmatch(r"\w[\w./:@-]*", given):
            raise ValueError("expected the name of a container image, such as my-server:1.2")
        return given

    @field_validator("api_key_variable")
    @classmethod
    def _is_a_variable(cls, given: str | None) -> str | None:
        if given is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", given):
            raise ValueError("expected the name of a variable, such as LLAMA_API_KEY, and not the key itself")
        return given


class ServerBackend(UserCommandsBackend, EngineBackend):
    pace = Pace(build_seconds=0, start_seconds=5)
    name = "server"
    Options = ServerOptions

    def __init__(self, subject: Subject) -> None:
        self._options = options = ServerOptions.model_validate(dict(subject.options))
        commands = {"compile": options.compile, "serve": options.serve}
        super().__init__(subject, commands, options.files, places=("port", "host"))
        if "port" not in self.commands["serve"].names:
            raise FieldError(("backend", "serve"), 'each trial has its own port; pass it on, as in [--port, "{port}"]')
        self.api_key_variable = options.api_key_variable
        self.image = options.image or self.image

    @classmethod
    def read_command(cls, command: CommandLine) -> RunningCommand | None:
        return sglang_command.read_command(command)

    def launch(self, config: Config, folders: Folders, site: Site) -> Server:
        address = {"host": site.host, "port": site.port}
        if site.is_export:
            arguments = self.commands["serve"].fill(config, scripts.PLACES | address)
            return Server(arguments, self.variables(config), ready_path=self._options.ready)
        command = self.measured_command(config, folders, site.folder, **address)
        described = self.subject.model.config if self.subject.model else {}
        vocabulary = (described.get("text_config") or described).get("vocab_size")
        return Server(command.arguments, command.variables, command.folder, self._options.ready, vocabulary)

    def key_guard(self) -> KeyGuard:
        serve = self._options.serve
        program = Path(serve[0]).name
        reads_our_variable = any(re.search(rf"\$\{{?{API_KEY_VARIABLE}\b", argument) for argument in serve)
        implied = API_KEY_VARIABLE if reads_our_variable else _KEY_VARIABLES.get(program)
        return KeyGuard(self.api_key_variable or implied, program == "vllm", Site.port, export_folder=scripts.HERE)

    def script_set_up(self, server: Server) -> list[str]:
        return scripts.set_up(server.variables)

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        written = self.write_scripts(config, folders, output, host=Site.host, port=Site.port)
        guarded = super().write_deployment(config, folders, output)  # writes serve.sh again
        address = _WITH_HOST if "host" in self.commands["serve"].names else _WITHOUT_HOST
        return replace(guarded, usage=f"{written.usage}\n\n{_ON_PORT} {address}", settings=written.settings)
