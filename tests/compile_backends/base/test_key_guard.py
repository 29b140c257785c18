"""The guard in front of other projects' servers. The commands only print, so nothing listens beyond loopback."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest

from compile_backends.base.key_guard import VLLM_GUARD, KeyGuard
from compile_backends.base.key_guard.vllm_routes import RequireKey

EVERYWHERE = "0.0.0.0"
KEY = {"MY_KEY": "sesame"}


def run(folder, address, command, variables, guard=KeyGuard("MY_KEY")):  # noqa: B008
    environment = {"PATH": os.environ["PATH"], **variables}
    words = [*guard.install(folder, address), *command]
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=False, timeout=60)


@pytest.mark.parametrize(
    ("address", "arguments", "variables"),
    [
        (EVERYWHERE, [], {}),
        ("::", [], {"MY_KEY": ""}),
        ("127.example", [], {"MY_KEY": " \n"}),
        (EVERYWHERE, [], {"TUNER_ALLOW_NO_KEY": "0"}),
        (EVERYWHERE, ["--api-key", ""], KEY),
        (EVERYWHERE, ["--api_key="], KEY),
        (EVERYWHERE, ["--host", "127.0.0.1"], {}),
        ("127.0.0.1", ["--host", "192.0.2.1"], {}),
        ("127.0.0.1", ["--hos=::"], {}),
        ("127.0.0.1", ["--host="], {}),
        ("127.0.0.1", ["--bind", "0.0.0.0:80"], {}),
        ("127.0.0.1", ["-c", "exec my-server -H 0.0.0.0 -p 80"], {}),
    ],
)
def test_an_open_server_is_refused_with_what_to_do(tmp_path, address, arguments, variables):
    done = run(tmp_path, address, ["echo", "started", *arguments], variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Set MY_KEY" in done.stderr
    assert "TUNER_ALLOW_NO_KEY=1" in done.stderr


@pytest.mark.parametrize(
    ("address", "arguments", "variables"),
    [
        ("127.0.0.1", ["--host", "localhost", "--host=::1", "a  $(b)", ""], {}),
        (EVERYWHERE, [], KEY),
        (EVERYWHERE, ["--api-key", "sesame"], {}),
        (EVERYWHERE, [], {"TUNER_ALLOW_NO_KEY": "1"}),
    ],
)
def test_any_other_starts_as_it_was_given(tmp_path, address, arguments, variables):
    done = run(tmp_path, address, ["printf", "%s\\n", "started", *arguments], variables)
    assert (done.stdout.splitlines(), done.stderr) == (["started", *arguments], "")


@pytest.mark.parametrize(
    ("address", "is_stopped"),
    [("00000000", True), ("0" * 32, True), ("0100007F", False), ("0" * 24 + "01000000", False)],
)
def test_a_server_that_chooses_its_own_address_is_stopped_if_that_is_open(tmp_path, address, is_stopped):
    """A stand-in for `cat` shows the guard the table of sockets that the server writes."""
    cat = shutil.which("cat")
    (tmp_path / "cat").write_text(f"#!/bin/sh\nexec {cat} table\n")
    (tmp_path / "cat").chmod(0o755)
    (tmp_path / "table").write_text("  sl  local_address rem_address   st\n")
    row = f"   0: {address}:1F40 00000000:0000 0A 00000000:00000000"
    server = f"echo '{row}' >> table; exec sleep {60 if is_stopped else 0.5}"
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = run(tmp_path, "127.0.0.1", ["sh", "-c", server], variables, KeyGuard(None, watched_port="8000"))
    assert (done.returncode != 0, "Stopping the server" in done.stderr) == (is_stopped, is_stopped)


def test_vllm_with_a_key_is_given_a_middleware_that_it_can_import(tmp_path):
    program = "import pkgutil, sys; print(sys.argv[1], pkgutil.resolve_name(sys.argv[2]).__name__)"
    done = run(tmp_path, EVERYWHERE, [sys.executable, "-c", program], {"VLLM_API_KEY": "k"}, VLLM_GUARD)
    assert done.stdout == "--middleware RequireKey\n"


@pytest.mark.parametrize(
    ("path", "key", "passes"),
    [
        ("/invocations", b"", False),
        ("/tokenize", b"wrong", False),
        ("/tokenize", b"sesame", True),
        ("/health", b"", True),
        ("/v1/completions", b"for vLLM to check", True),
    ],
)
def test_the_middleware_asks_for_the_key_where_vllm_does_not(monkeypatch, path, key, passes):
    async def vllm(_scope, _receive, send):
        await send({"status": 200})

    async def send(message):
        sent.append(message)

    monkeypatch.setenv("VLLM_API_KEY", "sesame")
    scope = {"type": "http", "method": "POST", "path": path, "headers": [(b"authorization", b"Bearer " + key)]}
    sent = []
    asyncio.run(RequireKey(vllm)(scope, None, send))
    assert sent[0]["status"] == (200 if passes else 401)
