"""What accepted requests hold is bounded, whatever they ask for and however slowly their clients read."""

import contextlib
import json
import socket
import tracemalloc

import pytest

from compile_backends.runtime.serving import prompts
from compile_backends.runtime.serving.connection import BoundedConnection
from tests.support import own_server
from tests.support.waiting import wait_until

SCORED = {"messages": [{"role": "user", "content": "abc"}], "logprobs": True, "top_logprobs": 20, "temperature": 0}
CHAT = "/v1/chat/completions"


@pytest.fixture
def roomy(folder, monkeypatch):
    monkeypatch.setitem(own_server.SERVING, "max_positions", 8192)
    monkeypatch.setattr(own_server.Parrot, "longest_sequence", 8192)
    monkeypatch.setitem(own_server.SERVING, "planned_context", 4096)
    with contextlib.closing(own_server.Running(folder)) as running:
        yield running


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_takes_less_memory_than_its_text(roomy, stream):
    roomy.send(SCORED | {"max_tokens": 9, "stream": stream}, CHAT).getresponse().read()  # for what is set up once
    tracemalloc.start()
    try:
        response = roomy.send(SCORED | {"n": 4, "max_tokens": 60, "stream": stream}, CHAT).getresponse()
        size = sum(map(len, iter(lambda: response.read(4096), b"")))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size


def test_a_reply_of_many_blocks_is_whole(roomy):
    prompt = 'é"\\\n' * 1500
    reply = json.load(roomy.send({"prompt": prompt, "echo": True, "n": 2, "max_tokens": 10}).getresponse())
    assert [choice["text"] for choice in reply["choices"]] == [prompt + prompt[:8]] * 2


def test_what_can_never_fit_is_refused_and_what_does_not_fit_now_waits(roomy):
    roomy.engine.held = True
    refused = roomy.send(SCORED | {"n": 2}, CHAT).getresponse()
    assert (refused.status, json.load(refused)["error"]["code"]) == (400, "request_too_large")
    first = roomy.send(SCORED, CHAT)
    wait_until(lambda: roomy.engine.taken)
    assert roomy.send(SCORED, CHAT).getresponse().status == 429
    first.close()
    wait_until(lambda: roomy.send(SCORED | {"stream": True}, CHAT).getresponse().status == 200)


def test_text_beyond_the_plan_is_refused_before_it_is_tokenized(roomy, monkeypatch):
    monkeypatch.setattr(prompts, "has_more_tokens_than", lambda *_: False)  # as with long tokens
    error = json.load(roomy.send({"prompt": "x" * 70_000}).getresponse())["error"]
    assert error["message"].endswith("prompts of up to 65536 bytes")


def test_a_client_that_reads_nothing_is_dropped(roomy, monkeypatch):
    def ended():
        return b'finish_reason="length"} 1' in roomy.send(b"", "/metrics", "GET").getresponse().read()

    monkeypatch.setattr(BoundedConnection, "unread_seconds", 0.2)
    with contextlib.closing(roomy.send(SCORED | {"max_tokens": 1000}, CHAT)):
        wait_until(ended)


def test_connections_are_bounded_in_number(held, monkeypatch):
    monkeypatch.setattr(BoundedConnection, "slow_after_seconds", 600)
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            last = stack.enter_context(socket.create_connection(("127.0.0.1", held.port), 30))
        assert last.recv(12) == b"HTTP/1.1 429"
