"""Keeps another project's server from listening beyond loopback without an API key, by putting `guard.sh` before it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

_FOLDER, _SCRIPT, _VLLM_ROUTES = "key_guard", "guard.sh", "vllm_routes.py"


@dataclass(frozen=True)
class KeyGuard:
    key_variable: str | None  # that the server reads its key from, if that is known
    is_vllm: bool = False  # the command passes its options on to `vllm serve`
    watched_port: str | None = None  # for a server that may choose its address in a way that we cannot see
    export_folder: str = "."  # as the command sees it

    def install(self, output: Path, address: str) -> list[str]:
        """Returns the words that go before the server's command."""
        (output / _FOLDER).mkdir(exist_ok=True)
        for name in (_SCRIPT, _VLLM_ROUTES) if self.is_vllm else (_SCRIPT,):
            shutil.copyfile(Path(__file__).with_name(name), output / _FOLDER / name)
        options = {"address": address, "key-variable": self.key_variable, "watch-port": self.watched_port}
        given = [f"--{name}={value}" for name, value in options.items() if value]
        return ["sh", f"{self.export_folder}/{_FOLDER}/{_SCRIPT}", *given, *(["--vllm"] if self.is_vllm else []), "--"]


VLLM_GUARD = KeyGuard("VLLM_API_KEY", is_vllm=True)
