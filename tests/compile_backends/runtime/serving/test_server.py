"""The server's routes, its queue and how it stops."""

import json
import socket
import threading

import openai
import pytest

from compile_backends.runtime.serving.completion import Completion, JobQueue
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # what the client says of /v1/completions


def test_lengths_stops_and_usage(shared):
    def outcome(*prompt, **asked):
        reply = shared.complete(*prompt, **asked)
        return reply.choices[0].text, reply.choices[0].finish_reason, reply.usage.completion_tokens

    assert outcome() == ("abcabcabcabcabca", "length", 16)
    assert outcome("x" * 30) == ("xx", "length", 2)
    assert outcome(max_tokens=29)[2] == 29  # beyond the tuned context
    assert outcome(max_tokens=61)[1:] == ("length", 29)  # the model allows it, and the cache fills first
    assert outcome(stop=["ca", "zz"]) == ("ab", "stop", 4)
    assert outcome("ab!") == ("ab", "stop", 3)
    assert outcome("ab!", max_tokens=4, extra_body={"ignore_eos": True}) == ("ab!a", "length", 4)
    assert outcome([64, 65], max_tokens=1, echo=True, best_of=1, logprobs=None, user="u") == ("aba", "length", 1)


def test_several_prompts_and_choices_whole_and_streamed(shared):
    asked = {"prompt": ["é", "xyz"], "n": 2, "max_tokens": 4, "echo": True}
    whole = shared.complete(**asked)
    assert [choice.text for choice in whole.choices] == ["ééé", "ééé", "xyzxyzx", "xyzxyzx"]
    assert (whole.model, whole.usage.prompt_tokens, whole.usage.total_tokens) == ("org/tiny", 5, 21)
    *chunks, last = shared.complete(**asked, stream=True, stream_options={"include_usage": True})
    for choice in whole.choices:
        pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.text for piece in pieces) == choice.text
        assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + ["length"]
    assert last.usage == whole.usage


@pytest.mark.parametrize(
    ("body", "param", "code"),
    [
        ({"prompt": "x" * 32}, "prompt", "context_length_exceeded"),
        ({"prompt": "x" * 5000}, "prompt", "context_length_exceeded"),
        ({"prompt": "x" * 300_000}, None, "context_length_exceeded"),
        ({"prompt": "abc", "max_tokens": 62}, "prompt", "context_length_exceeded"),
        ({"prompt": "abc", "max_tokens": 30, "ignore_eos": True}, "prompt", "context_length_exceeded"),
        ({"prompt": "a", "logprobs": 0, "echo": True}, "echo", "unsupported_parameter"),
        ({"prompt": "a", "logprobs": 21}, "logprobs", None),
        ({"prompt": "a", "best_of": 2}, "best_of", "unsupported_parameter"),
        ({"prompt": "a", "stream_options": {"x": 1}}, "stream_options.x", "unsupported_parameter"),
        ({"prompt": "a", "temperature": -1}, "temperature", None),
        ({"prompt": "a", "max_tokens": 0}, "max_tokens", None),
        ({"prompt": "a", "stop": [1]}, "stop.0", None),
        ({"prompt": "a", "n": 5}, "n", None),
        ({"prompt": "a", "logit_bias": {"259": 1}}, "logit_bias", None),
        ({"prompt": "a", "metadata": [[]] * 20_000}, None, "request_too_large"),
        ({"prompt": "a" * 5000, "metadata": json.loads("[" * 48 + "]" * 48)}, None, "request_too_large"),
        ({"prompt": "a", "tools": [{}]}, "tools", "unsupported_parameter"),
        ({"prompt": "a", "metadata": [0] * 40_000}, None, "request_too_large"),
        ({"prompt": '\\"[,' * 40_000}, "prompt", "context_length_exceeded"),
        *(({"prompt": prompt}, "prompt", None) for prompt in ("", [], [[]], [259], [-1], None, {"a": 1})),
        *((body, None, None) for body in (b"{", b"[]", b"\xff", rb'{"prompt": "\ud800"}')),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_a_400_that_names_the_cause(shared, body, param, code):
    response = shared.send(body).getresponse()
    error = json.load(response)["error"]
    assert (response.status, error["type"], error["param"], error["code"]) == (
        400,
        "invalid_request_error",
        param,
        code,
    )


def test_other_refusals_have_the_same_shape(shared):
    for status, asked in ((404, {"path": "/v1/embeddings"}), (405, {"method": "GET"}), (400, {"kind": "text/plain"})):
        response = shared.send({"prompt": "a"}, **asked).getresponse()
        assert response.status == status
        assert json.load(response)["error"]["message"]
    with pytest.raises(openai.BadRequestError, match="does not support audio"):
        shared.client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": "a"}], audio={"voice": "ash"}
        )


def test_all_but_health_need_the_key(shared):
    stranger = shared.client.with_options(api_key="wrong")
    for call in (stranger.models.list, lambda: stranger.completions.create(model="m", prompt="a")):
        with pytest.raises(openai.AuthenticationError):
            call()
    assert stranger.get(f"http://127.0.0.1:{shared.port}/health", cast_to=object) == {"status": "ok"}
    assert list(shared.client.models.list()) == [shared.client.models.retrieve("org/tiny")]


def test_a_full_queue_refuses_and_recovers(held):
    accepted = held.complete(n=4, stream=True)
    with pytest.raises(openai.RateLimitError):
        held.complete()
    held.engine.held = False
    assert sum(chunk.choices[0].finish_reason == "length" for chunk in accepted) == 4
    assert len(held.complete(n=4).choices) == 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_places(held, stream):
    connection = held.send({"prompt": "abc", "n": 4, "stream": stream})
    wait_until(lambda: held.engine.taken)
    connection.close()
    wait_until(lambda: held.engine.taken[0].finished)
    held.engine.held = False
    assert len(held.complete(n=4).choices) == 4
    assert sum(job.generated > 0 for job in held.engine.taken) == 4


def test_stopping_lets_requests_finish(held):
    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", held.port)) != 0

    running = held.complete(max_tokens=3, stream=True)
    held.server.stop()
    wait_until(refuses_connections)
    held.engine.held = False
    assert "".join(chunk.choices[0].text for chunk in running) == "abc"
    held.ended.result(60)


def test_a_failed_engine_fails_its_requests_and_then_the_process(held):
    whole = held.pool.submit(held.complete)
    wait_until(lambda: held.engine.taken)
    waiting = held.complete(stream=True)
    held.engine.broken = True
    assert isinstance(whole.exception(60), openai.InternalServerError)
    with pytest.raises(openai.APIError, match="stopped"):
        list(waiting)
    assert isinstance(held.ended.exception(60), MemoryError)


def test_a_static_batch_waits_to_fill_and_takes_only_what_fits():
    queue, jobs = JobQueue(8), [Completion([0], length, None, ()) for length in (9, 1, 1, 9)]
    queue.put(jobs[:1])
    threading.Timer(0.05, queue.put, [jobs[1:]]).start()
    assert queue.take(2, patience_seconds=60) == jobs[:2]
    for job in jobs[2:]:
        assert queue.take(2, fit=lambda batch: sum(job.max_tokens for job in batch) < 5) == [job]
