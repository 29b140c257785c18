"""Large, malformed and stalled requests cost little, and leave the server working."""

import contextlib
import json
import select
import socket
import tracemalloc

import pytest

from compile_backends.runtime.serving import text
from compile_backends.runtime.serving.connection import BoundedConnection
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.schema import ChatRequest, CompletionRequest, parse
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's warning about /v1/completions
HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer secret\r\nContent-Type: application/json\r\n"
HALF_SENT = HEAD + b"Content-Length: 250000\r\n\r\n{"
MANY = 20_000


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (CompletionRequest, {"prompt": [1] * MANY + [None]}),
        (CompletionRequest, {"prompt": ["a", *[None] * MANY]}),
        (CompletionRequest, {"prompt": [[None] * MANY]}),
        (CompletionRequest, {"prompt": "a", "logit_bias": {f"x{n}": 0 for n in range(MANY)}}),
        (CompletionRequest, {f"x{n}": 0 for n in range(MANY)}),
        (ChatRequest, {"messages": [0] * MANY}),
        (ChatRequest, {"messages": [{"role": "user", "content": [0] * MANY}]}),
    ],
    ids=range(7),
)
def test_a_body_with_many_faults_is_refused_cheaply(kind, body):
    content = json.dumps(body).encode()
    kind.model_rebuild()
    tracemalloc.start()
    with pytest.raises(RequestError):
        parse(kind, content)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 150 * MANY  # a description of each fault takes over 500 bytes


def test_a_text_that_cannot_fit_is_not_tokenized_to_its_end(folder, monkeypatch):
    tokenizer, seen, encode = text.load_tokenizer(folder), [], text.encode
    monkeypatch.setattr(
        text, "encode", lambda t, piece, special: seen.append(piece) or encode(t, piece, special=special)
    )
    assert text.has_more_tokens_than(tokenizer, "x" * 250_000, 8000)
    assert len("".join(seen)) < 10_000
    assert not text.has_more_tokens_than(tokenizer, "x" * 8000, 8000)


@contextlib.contextmanager
def stalled(running, count, sent):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", running.port), 30)) for _ in range(count)]
        for client in clients:
            client.sendall(sent)
        yield clients


def answered(clients):
    return select.select(clients, [], [], 0)[0]


@pytest.mark.parametrize(("sent", "answer"), [(b"", b""), (HEAD, b""), (HALF_SENT, b"HTTP/1.1 408")])
def test_a_stalled_client_is_timed_out_and_a_waiting_one_is_not(held, monkeypatch, sent, answer):
    monkeypatch.setattr(BoundedConnection, "slow_after_seconds", 0.1)
    monkeypatch.setattr(BoundedConnection, "patience_seconds", 0.3)
    waiting = held.send({"prompt": "a"})
    with stalled(held, 1, sent) as (client,):
        assert client.recv(12) == answer
    held.engine.held = False
    assert waiting.getresponse().status == 200


def test_stalled_clients_are_bounded_in_number_and_do_not_delay_the_exit(held, monkeypatch, capfd):
    monkeypatch.setattr(BoundedConnection, "slow_after_seconds", 0.05)
    held.engine.held = False
    with stalled(held, BoundedConnection.most_slow_clients + 5, HALF_SENT) as clients:
        wait_until(lambda: len(answered(clients)) == 5)
        assert {client.recv(12) for client in answered(clients)} == {b"HTTP/1.1 429"}
        assert held.complete(max_tokens=1).choices[0].text == "a"
        held.server.stop()
        held.ended.result(10)
    assert capfd.readouterr().err == ""


def test_half_sent_bodies_are_bounded_in_bytes(held):
    held.engine.held = False
    with stalled(held, 20, HALF_SENT + b" " * 240_000) as clients:
        wait_until(lambda: answered(clients))
        assert answered(clients)[0].recv(12) == b"HTTP/1.1 429"
        assert held.complete(max_tokens=1).choices[0].text == "a"
