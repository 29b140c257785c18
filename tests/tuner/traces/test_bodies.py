import json

import pytest

from search_spaces.workload import TraceSource
from tuner.traces.real_requests import real_requests

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "weather", "description": "Looks outside"}
ARGUMENTS = {"city": "Oslo"}
CALL = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Is it cold?"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "call00001", "type": "function", "function": CALL}]},
        {"role": "tool", "tool_call_id": "call00001", "content": '{"degrees": 3}'},
    ],
    "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
    "tool_choice": "required",
    "temperature": 0,
    "top_p": 0.5,
    "stop": ["END"],
}
SYSTEM, QUESTION, _, RESULT = (message["content"] for message in CHAT["messages"])
SAME_CHAT = {
    "openai": CHAT | {"model": "m", "user": "ann", "stream": True, "n": 1, "max_tokens": 9, "metadata": {"a": 1}},
    "openai's functions": {
        "messages": [
            {"role": "developer", "content": [{"type": "text", "text": SYSTEM}]},
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": None, "function_call": CALL},
            {"role": "function", "name": "weather", "content": RESULT},
        ],
        "functions": [TOOL | {"parameters": SCHEMA}],
        **{key: CHAT[key] for key in ("tool_choice", "temperature", "top_p", "stop")},
    },
    "responses": {
        "model": "m",
        "instructions": SYSTEM,
        "input": [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
            {"type": "function_call", "id": "fc_1", "call_id": "call00001", **CALL},
            {"type": "function_call_output", "call_id": "call00001", "output": RESULT},
        ],
        "tools": [{"type": "function", **TOOL, "parameters": SCHEMA}],
        "max_output_tokens": 9,
        **{key: CHAT[key] for key in ("tool_choice", "temperature", "top_p", "stop")},
    },
    "anthropic": {
        "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": QUESTION},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "call00001", "name": "weather", "input": ARGUMENTS}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call00001", "content": RESULT}]},
        ],
        "tools": [TOOL | {"input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
        "temperature": 0,
        "top_p": 0.5,
        "stop_sequences": ["END"],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "contents": [
            {"role": "user", "parts": [{"text": QUESTION}]},
            {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": ARGUMENTS}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"degrees": 3}}}]},
        ],
        "tools": [{"functionDeclarations": [TOOL | {"parameters": SCHEMA | {"type": "OBJECT"}}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
        "generationConfig": {"temperature": 0, "topP": 0.5, "stopSequences": ["END"]},
    },
    "bedrock": {
        "system": [{"text": SYSTEM}],
        "messages": [
            {"role": "user", "content": [{"text": QUESTION}]},
            {
                "role": "assistant",
                "content": [{"toolUse": {"toolUseId": "call00001", "name": "weather", "input": ARGUMENTS}}],
            },
            {
                "role": "user",
                "content": [{"toolResult": {"toolUseId": "call00001", "content": [{"json": {"degrees": 3}}]}}],
            },
        ],
        "toolConfig": {"tools": [{"toolSpec": TOOL | {"inputSchema": {"json": SCHEMA}}}], "toolChoice": {"any": {}}},
        "inferenceConfig": {"temperature": 0, "topP": 0.5, "stopSequences": ["END"]},
    },
    "sharegpt": {
        "system": SYSTEM,
        "conversations": [
            {"from": "human", "value": QUESTION},
            {"from": "function_call", "value": json.dumps({"name": "weather", "arguments": ARGUMENTS})},
            {"from": "observation", "value": RESULT},
            {"from": "gpt", "value": "Yes."},
        ],
        "tools": json.dumps([TOOL | {"parameters": SCHEMA}]),
        **{key: CHAT[key] for key in ("tool_choice", "temperature", "top_p", "stop")},
    },
}


@pytest.fixture
def choose(tmp_path):
    def choose(records, context=None, count=16):
        (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return real_requests(TraceSource(file="log.jsonl"), tmp_path, None, context, count, seed=0)

    return choose


def asking(text, /, **more):
    return {"messages": [{"role": "user", "content": text}], **more}


@pytest.mark.parametrize("api", SAME_CHAT)
def test_each_api_gives_the_same_body(choose, api):
    assert json.loads(choose([SAME_CHAT[api]])[-1].body) == CHAT


def test_nothing_is_added_that_was_not_asked_for(choose):
    request = asking("Is it cold?", tools=CHAT["tools"])
    assert json.loads(choose([request | {"tool_choice": None, "stop": None}])[0].body) == request


def test_a_completion_stays_one(choose):
    arrivals = choose([{"prompt": ["one", "and two"], "seed": 3, "echo": True, "temperature": "warm"}])
    assert [json.loads(each.body) for each in arrivals] == [{"prompt": text, "seed": 3} for text in ("one", "and two")]


@pytest.mark.parametrize(
    "asked",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}},
        {"text": {"format": {"type": "json_schema", "name": "reply", "schema": SCHEMA}}},
        {"generationConfig": {"responseMimeType": "application/json", "responseSchema": SCHEMA}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"format": SCHEMA},
    ],
)
def test_each_way_to_ask_for_a_schema_gives_a_response_format(choose, asked):
    (arrival,) = choose([asking("Where?", **asked)])
    expected = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}
    assert json.loads(arrival.body) == asking("Where?", response_format=expected)


def test_the_choice_has_the_longest_that_fit_and_the_rare_kinds_and_no_repeats(choose):
    records = [asking("word" * length, max_tokens=500) for length in range(1, 400)] * 2
    records += [asking("Tools?", tools=CHAT["tools"]), asking("JSON?", response_format={"type": "json_object"})]
    arrivals = choose(records, context=316)
    assert len({arrival.body for arrival in arrivals}) == 16
    assert [(arrival.input_tokens, arrival.output_tokens) for arrival in arrivals[-2:]] == [(283, 17), (284, 16)]
    assert sum('"tools"' in each.body for each in arrivals) == sum("json_object" in each.body for each in arrivals) == 1
    assert {arrival.input_tokens // 60 for arrival in arrivals} == {0, 1, 2, 3, 4}


def test_a_file_without_text_gives_no_requests(choose):
    assert choose([{"input_length": 5, "output_length": 5}]) == ()
