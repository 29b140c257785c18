"""What real clients send and expect: default parameters, usage, logprobs and metrics."""

import json
import math

import numpy as np
import pytest

from compile_backends.runtime.serving.logprobs import Logprobs, LogprobSampler
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's warning about /v1/completions


def chat(running, content="abc", **asked):
    return running.client.chat.completions.create(
        **{"model": "any", "messages": [{"role": "user", "content": content}], "max_tokens": 3} | asked
    )


@pytest.mark.parametrize(
    "extra",
    [
        {"metadata": {"a": "b"}, "service_tier": "auto", "prompt_cache_key": "k", "safety_identifier": "s"},
        {"parallel_tool_calls": True, "tools": [], "tool_choice": "auto", "store": False},
        {"min_p": 0, "repetition_penalty": 1.0, "min_tokens": 0, "skip_special_tokens": True},
        *({"stop": stop} for stop in ("", [], [""], None)),
    ],
)
def test_parameters_that_change_nothing_are_served(shared, extra):
    assert chat(shared, extra_body=extra).choices[0].message.content == "abc"


def test_the_template_gets_its_variables_and_the_whole_history(shared):
    history = [{"role": "assistant", "content": None, "reasoning_content": "b", "refusal": None, "tool_calls": None}]
    messages, extra = [*history, {"role": "user", "content": "c"}], {"chat_template_kwargs": {"greeting": "a"}}
    assert chat(shared, messages=messages, extra_body=extra).choices[0].message.content == "abc"


def test_too_many_stop_strings_name_the_limit(shared):
    error = json.load(shared.send({"prompt": "a", "stop": ["x"] * 17}).getresponse())["error"]
    assert error["message"] == "stop: at most 16 strings are allowed, not 17"


@pytest.mark.parametrize(
    ("path", "body", "first"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": "a"}]}, {"role": "assistant", "content": "a"}),
        ("completions", {"prompt": "ab", "echo": True}, "aba"),
        ("completions", {"prompt": "é"}, ""),  # half of a character
    ],
)
def test_the_first_chunk_is_the_first_token(shared, path, body, first):
    options = {"include_usage": True, "continuous_usage_stats": True}
    reply = shared.send(body | {"stream": True, "stream_options": options, "max_tokens": 2}, f"/v1/{path}")
    *events, done = reply.getresponse().read().decode().removeprefix("data: ").split("\n\ndata: ")
    chunks = [json.loads(event) for event in events]
    assert first in chunks[0]["choices"][0].values()
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 2]
    assert done == "[DONE]\n\n"


def test_logprobs_are_the_models_own_whatever_was_sampled():
    chances = np.array([0.1, 0.4, 0.0, 0.2, 0.3])
    with np.errstate(divide="ignore"):
        LogprobSampler(lambda _: 2, scores := Logprobs(3))(np.log(chances) + 7)
    tokens, logprobs = zip(*scores.row(0), strict=True)
    assert list(tokens) == [2, 1, 4, 3]
    assert list(logprobs) == pytest.approx([-9999, *np.log([0.4, 0.3, 0.2])], abs=1e-5)


def test_chat_logprobs_have_each_tokens_bytes_whole_and_streamed(shared):
    asked = {"content": " é", "logprobs": True, "top_logprobs": 2}
    entries = chat(shared, **asked).choices[0].logprobs.content
    assert bytes(byte for entry in entries for byte in entry.bytes) == " é".encode()
    assert [[top.logprob for top in entry.top_logprobs] for entry in entries] == [[0, -50]] * 3
    chunks = chat(shared, **asked, stream=True)
    assert [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content] == entries


def test_completion_logprobs_have_offsets_and_always_the_chosen_token(shared):
    logprobs = shared.complete("aéb", max_tokens=4, logprobs=0).choices[0].logprobs
    assert logprobs.tokens == ["a", r"\xc3", r"\xa9", "b"]
    assert logprobs.text_offset == [0, 1, 1, 2]
    assert logprobs.top_logprobs == [{token: 0} for token in logprobs.tokens]


def test_metrics_count_requests_tokens_and_latencies(held):
    def metrics():
        lines = held.send(b"", "/metrics", "GET").getresponse().read().decode().splitlines()
        return {line.split()[0].removeprefix("tuner_"): float(line.split()[1]) for line in lines if line[0] != "#"}

    stream = held.complete(n=3, max_tokens=5, stream=True)
    wait_until(lambda: held.engine.taken)
    assert held.send({"prompt": ""}).getresponse().status == 400
    assert metrics().items() >= {"requests_running": 1, "requests_waiting": 2, "kv_cache_usage_ratio": 0.25}.items()
    held.engine.held = False
    list(stream)
    wait_until(lambda: metrics()['requests_total{finish_reason="length"}'] == 3)
    expected = {"prompt_tokens_total": 9, "generation_tokens_total": 15, 'refusals_total{status="400"}': 1}
    found = metrics()
    assert found.items() >= expected.items()
    assert found['time_to_first_token_seconds_bucket{le="+Inf"}'] == found["time_per_output_token_seconds_count"] == 3
    decoding = found["request_duration_seconds_sum"] - found["time_to_first_token_seconds_sum"]
    assert math.isclose(decoding, 4 * found["time_per_output_token_seconds_sum"])
