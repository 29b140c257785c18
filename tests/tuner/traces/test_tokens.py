"""Every token that a server read or wrote is counted once, however its API reports it."""

import json

import pytest

from search_spaces.errors import InputError

TEXT = "word" * 1000  # 1,000 tokens at four bytes each
ASKED = [{"role": "user", "content": TEXT}]
PLAIN = {"prompt_tokens": 1000, "completion_tokens": 300}
ANTHROPIC = {"input_tokens": 3, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 97, "output_tokens": 300}
REASONED = {"completion_tokens_details": {"reasoning_tokens": 200}, "total_tokens": 1300}
REPORTED = {
    "openai": {"usage": PLAIN | REASONED | {"prompt_tokens_details": {"cached_tokens": 900}}},
    "reasoning apart": {"usage": PLAIN | REASONED | {"completion_tokens": 100}},
    "responses": {"usage": {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 9}, "output_tokens": 300}},
    "anthropic": {"request": {"messages": ASKED}, "response": {"usage": ANTHROPIC}},
    "anthropic in columns": ANTHROPIC | {"input_tokens": 0, "cache_read_input_tokens": "903"},
    "anthropic's batch": {"custom_id": "a", "result": {"type": "succeeded", "message": {"usage": ANTHROPIC}}},
    "anthropic through a gateway": {"usage": PLAIN | {"cache_read_input_tokens": 900}},
    "litellm": PLAIN | {"messages": {}, "response": {}, "status": "success"},
    "openai's batch": {"custom_id": "a", "response": {"status_code": 200, "body": {"usage": PLAIN}}, "error": None},
    "gemini": {
        "usageMetadata": {
            "promptTokenCount": 1000,
            "cachedContentTokenCount": 900,
            "candidatesTokenCount": 100,
            "thoughtsTokenCount": 200,
        }
    },
    "bedrock": {"usage": {"inputTokens": 50, "cacheReadInputTokens": 950, "outputTokens": 300, "totalTokens": 1300}},
    "bedrock's log": {
        "schemaType": "ModelInvocationLog",
        "modelId": "m",
        "input": {"inputTokenCount": 50, "cacheWriteInputTokenCount": 950},
        "output": {"outputTokenCount": 300},
    },
    "ollama": {"response": "hi", "prompt_eval_count": 1000, "eval_count": 300},
    "a stream": {"prompt": "hi", "response": [{"choices": [{"text": "a"}]}, {"choices": [], "usage": PLAIN}]},
}


@pytest.mark.parametrize("record", REPORTED.values(), ids=REPORTED)
def test_reported_tokens(read, record):
    summary = read([record])
    assert (summary.requests, summary.input_tokens.max, summary.output_tokens.max) == (1, 1000, 300)


def chat(message):
    return {"messages": ASKED, "choices": [{"message": message}]}


def events(*deltas):
    return "".join(f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n" for delta in deltas)


HALF = TEXT[:2000]
CALL = {"name": "f", "arguments": HALF}
WRITTEN = {
    "reasoning": chat({"content": HALF, "reasoning_content": HALF, "reasoning": HALF}),
    "calls": chat({"content": HALF, "tool_calls": [{"function": CALL}]}),
    "a stream": {"messages": ASKED, "response": events({"reasoning": HALF}, {"content": HALF}) + "data: [DONE]\n"},
    "typed parts": {
        "tools": HALF,
        "messages": [
            {"role": "user", "content": [{"type": "text", "value": HALF}, {"type": "image_url", "image_url": TEXT}]},
            {"role": "assistant", "content": [{"type": "reasoning", "value": HALF}, {"type": "text", "value": HALF}]},
        ],
    },
    "sharegpt": {
        "system": HALF,
        "conversations": [{"from": "human", "value": HALF}, {"from": "function_call", "value": TEXT}],
    },
    "anthropic": {
        "request": {
            "system": [{"type": "text", "text": HALF}],
            "messages": [{"role": "user", "content": [{"type": "tool_result", "content": [{"text": HALF}]}]}],
        },
        "response": {
            "content": [
                {"type": "thinking", "thinking": HALF, "signature": TEXT},
                {"type": "tool_use", "name": "f", "input": {"q": HALF}},
            ]
        },
    },
    "responses": {
        "request": {"model": "m", "instructions": HALF, "input": [{"type": "function_call_output", "output": HALF}]},
        "response": {"output": [{"type": "function_call", **CALL}, {"content": [{"text": HALF}]}]},
    },
    "gemini": {
        "request": {"systemInstruction": {"parts": [{"text": HALF}]}, "contents": [{"parts": [{"text": HALF}]}]},
        "response": {"candidates": [{"content": {"parts": [{"text": HALF}, {"functionCall": CALL}]}}]},
    },
    "bedrock": {
        "request": {"messages": [{"role": "user", "content": [{"text": TEXT}, {"image": {"bytes": TEXT}}]}]},
        "response": {"output": {"message": {"content": [{"text": TEXT}]}}},
    },
    "ollama": {"request": {"messages": ASKED}, "response": {"message": {"thinking": HALF, "content": HALF}}},
    "a status as the response": {"prompt": TEXT, "options": {"num_predict": 1000}, "response": 200},
}


@pytest.mark.parametrize("record", WRITTEN.values(), ids=WRITTEN)
def test_text_without_usage(read, record):
    summary = read([record])
    assert summary.requests == 1
    assert (summary.input_tokens.max, summary.output_tokens.max) == pytest.approx((1000, 1000), abs=15)


@pytest.mark.parametrize(
    "record",
    [
        {"messages": ASKED, "n": 4, "max_tokens": 75},
        {"messages": ASKED, "choices": [{"message": {"content": "word" * 75}}] * 4},
        {"messages": ASKED, "n": 4, "usage": PLAIN},
        {"choices": [{}] * 4, "usage": PLAIN},
    ],
)
def test_each_of_several_replies_is_a_request_that_shares_the_prompt(read, record):
    summary = read([record])
    assert (summary.requests, summary.output_tokens.max, summary.shared_prefix_fraction) == (4, 75, 0.75)


@pytest.mark.parametrize(
    "record",
    [
        PLAIN | {"status": "failure", "messages": {}},
        PLAIN | {"Status code": "429"},
        PLAIN | {"call_type": "acompletion", "cache_hit": "True"},
        {"model": "m", "input": TEXT, "usage": {"prompt_tokens": 1000}},
        {"prompt": TEXT, "response": 'event: ping\ndata: {"type": "ping"}\n'},
    ],
)
def test_what_no_model_generated_is_skipped(read, record):
    summary = read([PLAIN | {"error": "False", "status": 200}, record])
    assert (summary.requests, summary.skipped) == (1, 1)


def test_a_part_that_is_more_than_its_whole_is_asked_about(read):
    table = "input_tokens,cached_tokens,output_tokens\n100,0,5\n100,900,5\n"
    with pytest.raises(InputError, match=r"line 3: cached_tokens is more than input_tokens"):
        read(table)
    assert read(table, input_tokens="input_tokens + cached_tokens").input_tokens.max == 1000
    assert read(table, input_tokens="input_tokens").input_tokens.max == 100


@pytest.mark.parametrize(
    ("content", "given", "generated"),
    [
        ("A title\nIn;Out;input_tokens\n1.000,0;300;7\n", "in", "Out"),
        ('id,usage\n1,"{""in"": 1000, ""out"": 300}"\n', "usage.in", "usage.out"),
        ([{"span": {"gen_ai.in": 1000}, "calls": [{"out": 300}]}], "span.gen_ai.in", "calls.0.out"),
        ([{"message": {"usage": ANTHROPIC}}], "message.usage.input_tokens", "message.usage.output_tokens"),
        ([{"size": 1000, "usage": {"completion_tokens": 300}}], "size", None),
    ],
)
def test_named_counts(read, content, given, generated):
    summary = read(content, input_tokens=given, output_tokens=generated)
    assert (summary.requests, summary.input_tokens.max, summary.output_tokens.max) == (1, 1000, 300)
    with pytest.raises(InputError, match="'nowhere'"):
        read(content, input_tokens="nowhere", output_tokens=generated)
