"""Who may reach our server, and which clients share prefixes. No test binds an address beyond loopback."""

import json
import socket
import sys

import pytest

from compile_backends.runtime.serving import cli, server

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's warning about /v1/completions


class WouldBindError(Exception):
    pass


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs `run.py serve` up to the moment at which it would bind."""

    def would_bind(_, address):
        raise WouldBindError(address[0])

    def run(*arguments, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "argv", ["run.py", "serve", *arguments])
        cli.main(tmp_path, "no_engine")

    config = {"checksums": {}, "serving": {"batch_size": 1, "max_context": 8}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(socket.socket, "bind", would_bind)
    for name in ("TUNER_API_KEY", "TUNER_ALLOW_NO_KEY"):
        monkeypatch.delenv(name, raising=False)
    return run


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        (["--host", "0.0.0.0"], {}),
        (["--host", "0"], {}),
        (["--host=::"], {"TUNER_ALLOW_NO_KEY": "0"}),
        (["--host", "0.0.0.0"], {"TUNER_API_KEY": " \n"}),
        (["--host", "0.0.0.0", "--api-key", ""], {"TUNER_API_KEY": "k"}),
    ],
)
def test_it_does_not_listen_beyond_loopback_without_a_key(start, arguments, variables):
    with pytest.raises(SystemExit, match="TUNER_API_KEY"):
        start(*arguments, **variables)


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        ([], {}),
        (["--host", "0.0.0.0"], {"TUNER_API_KEY": "k"}),
        (["--host", "0.0.0.0", "--api-key", "k"], {}),
        (["--host", "0.0.0.0"], {"TUNER_ALLOW_NO_KEY": "1"}),
    ],
)
def test_it_listens_on_loopback_with_a_key_or_when_told_to(start, arguments, variables):
    with pytest.raises(WouldBindError):
        start(*arguments, **variables)


def test_several_keys_are_lines_of_the_variable_or_arguments(start, monkeypatch):
    given = []
    monkeypatch.setattr(server, "serve", lambda _folder, _config, _load, keys, **_: given.append(keys))
    start(TUNER_API_KEY="a,b\r\n\nc\n")
    start("--api-key", "d", "e", "--api-key", "f")
    assert given == [["a,b", "c"], ["d", "e", "f"]]


def test_only_requests_with_the_same_key_and_salt_share_prefixes(shared):
    def scope(key, salt):
        client = shared.client.with_options(api_key=key)
        client.completions.create(model="m", prompt="a", max_tokens=1, extra_body={"cache_salt": salt})
        return shared.engine.taken[-1].prefix_scope

    clients = [(key, salt) for key in ("secret", "other") for salt in (None, "x", "y")]
    scopes = [scope(*client) for client in clients]
    assert len(set(scopes)) == len(clients)
    assert [scope(*client) for client in clients] == scopes
