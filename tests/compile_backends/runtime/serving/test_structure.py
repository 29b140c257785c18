"""Tool calls and JSON, through OpenAI's client. `jsonschema` judges what comes back."""

import contextlib
import itertools
import json

import jsonschema
import numpy as np
import openai
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from compile_backends.runtime.serving.structure import TAGGED, Calls, Schema, Splitter, Structure
from tests.support.own_server import Running
from tests.support.waiting import wait_until

CITY = {"type": "string", "maxLength": 12}
WEATHER = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/city"}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"city": CITY},
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "weather_map"}},
]
ARGUMENTS = r'{"city": "\"}é[ARGS]\\", "days": 2}'
CALLS = [("weather", ARGUMENTS), ("weather_map", "{}")]


def template(call, between="", around=("", "")):
    """`call` is an expression of the call's `name`, `arguments` and `id`."""
    return (
        "{{ tools | tojson if tools }}{% for m in messages %}|{{ m.role }}:{{ m.tool_call_id }}{{ m.content }}"
        f"{{% if m.tool_calls %}}{around[0]}{{% for c in m.tool_calls %}}"
        "{% set name, arguments, id = c.function.name, c.function.arguments | tojson, c.id %}"
        f"{{{{ {call} }}}}{{{{ {between!r} if not loop.last }}}}{{% endfor %}}{around[1]}{{% endif %}}{{% endfor %}}"
    )


OBJECT = """'{"name": "' ~ name ~ '", "arguments": ' ~ arguments"""
TEMPLATES = {
    "qwen": template(rf"'<tool_call>\n' ~ {OBJECT} ~ '}}\n</tool_call>'", "\n") + "{# </think> #}{{ ending }}",
    "llama": template(OBJECT.replace('"arguments"', '"parameters"') + " ~ '}'"),
    "old mistral": template(f"""{OBJECT} ~ ', "id": "' ~ id ~ '"}}'""", ", ", ("[TOOL_CALLS] [", "]")),
    "mistral": template("'[TOOL_CALLS]' ~ name ~ '[ARGS]' ~ arguments"),
    "no tools": "{% for m in messages %}|{{ m.role }}:{{ m.content }}{% endfor %}",
    "unknown": template("name ~ '(' ~ arguments ~ ')'"),
}
FIRST, SECOND = (f'{{"name": "{name}", "arguments": {arguments}}}' for name, arguments in CALLS)
TAGS = f"<tool_call>\n{FIRST}\n</tool_call>"
TWO_TAGS = f"{TAGS}\n<tool_call>\n{SECOND}\n</tool_call>"


class Actor:
    """Writes its script for as long as the sampler lets it, and then anything. All that it takes runs in step."""

    longest_sequence = 4096

    def __init__(self, tokenizer):
        self.tokenizer, self.script, self.prompt = tokenizer, "", None
        self.on_step = lambda job: None

    def cache_use(self):
        return None

    def run(self, jobs):
        batch, random = jobs.take(4), np.random.default_rng(0)
        script = [*self.tokenizer.encode(self.script).ids, self.tokenizer.token_to_id("</s>")]
        while batch := [job for job in batch if not job.finished]:
            for job in batch:
                self.prompt = self.tokenizer.decode(list(job.prompt), skip_special_tokens=False)
                self.on_step(job)
                logits = random.standard_normal(272)
                logits[self.tokenizer.encode('"}]</s>').ids] += 2
                if job.generated < len(script) and list(job.tokens) == script[: job.generated]:
                    logits[script[job.generated]] = 50
                job.add(job.sampler(logits) if job.sampler else int(logits.argmax()))


@pytest.fixture(scope="module")
def serve(tiny_llama, tmp_path_factory):
    tokenizer, servers = Tokenizer.from_file(str(tiny_llama / "tokenizer.json")), {}
    tokenizer.add_special_tokens(["</s>", "<pad>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"])
    with_tags = Tokenizer.from_str(tokenizer.to_str())
    with_tags.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])

    def running(family, script=""):
        if family not in servers:
            folder, own = tmp_path_factory.mktemp("family"), with_tags if family == "qwen" else tokenizer
            own.save(str(folder / "tokenizer.json"))
            (folder / "chat_template.jinja").write_text(TEMPLATES[family])
            serving = {"vocabulary": 272, "stop_tokens": [256], "max_positions": 4096, "planned_context": 8192}
            server = Running(folder, Actor(own), batch_size=2, **serving)
            servers[family] = stack.enter_context(contextlib.closing(server))
        servers[family].engine.script = script
        return servers[family]

    with contextlib.ExitStack() as stack:
        yield running


def chat(running, **asked):
    asked = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "temperature": 0} | asked
    return running.client.chat.completions.create(**asked)


def outcome(running, **asked):
    """Returns the thought, the content, the calls and the finish reason, which must be the same when streamed."""
    (choice,) = chat(running, **asked).choices
    calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
    whole = getattr(choice.message, "reasoning_content", ""), choice.message.content or "", calls, choice.finish_reason
    chunks = [chunk.choices[0] for chunk in chat(running, **asked, stream=True)]
    pieces = [call for chunk in chunks for call in chunk.delta.tool_calls or ()]
    assert whole == (
        "".join(getattr(chunk.delta, "reasoning_content", "") for chunk in chunks),
        "".join(chunk.delta.content or "" for chunk in chunks),
        [
            (first.function.name, "".join(piece.function.arguments for piece in pieces if piece.index == first.index))
            for first in pieces
            if first.id
        ],
        chunks[-1].finish_reason,
    )
    return whole


def json_schema(schema, **options):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, **options}}


@pytest.mark.parametrize(
    ("family", "script", "thought", "content", "count"),
    [
        ("qwen", TWO_TAGS, "", "", 2),
        ("qwen", f"<think>a <tool_call></think>\n\nI will look.{TAGS}", "a <tool_call>", "I will look.", 1),
        ("qwen", "a <tool b <think> <", "", "a <tool b <think> <", 0),
        ("no tools", f"<b>{TWO_TAGS}", "", "<b>", 2),
        ("llama", f'{{"name": "weather", "parameters": {ARGUMENTS}}}', "", "", 1),
        ("llama", f'<|python_tag|>{{"type": "function", "name": "weather", "parameters": {ARGUMENTS}}}', "", "", 1),
        ("llama", '{"name": "weatherman"}', "", '{"name": "weatherman"}', 0),
        ("old mistral", f"[TOOL_CALLS] [{FIRST}, {SECOND}]", "", "", 2),
        ("mistral", f"So[TOOL_CALLS]weather[ARGS]{ARGUMENTS}[TOOL_CALLS]weather_map[ARGS]{{}}", "", "So", 2),
    ],
    ids=range(9),
)
def test_each_familys_calls_are_read(serve, family, script, thought, content, count):
    expected = thought, content, CALLS[:count], "tool_calls" if count else "stop"
    assert outcome(serve(family, script), tools=TOOLS) == expected


@pytest.mark.parametrize("family", ["qwen", "no tools", "llama", "old mistral", "mistral"])
def test_a_required_call_fits_its_schema_whatever_the_model_prefers(serve, family):
    asked = {"tools": TOOLS, "tool_choice": "required", "temperature": 1, "top_p": 0.9, "seed": 1, "n": 4}
    for choice in chat(serve(family, "<think></think>No."), **asked).choices:
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        for call in choice.message.tool_calls:
            schema = {"weather": WEATHER, "weather_map": {"const": {}}}[call.function.name]
            jsonschema.validate(json.loads(call.function.arguments), schema)


def test_the_request_chooses_among_calls_text_and_json(serve):
    running = serve("qwen", TWO_TAGS)
    assert outcome(running, tools=TOOLS, parallel_tool_calls=False)[2] == CALLS[:1]
    ((name, _),) = outcome(running, tools=TOOLS, tool_choice={"type": "function", "function": {"name": "weather_map"}})[
        2
    ]
    assert name == "weather_map"
    assert outcome(running, tools=TOOLS, response_format={"type": "json_object"})[2] == CALLS
    running.engine.script = '{"a": "<tool_call>"}'
    assert outcome(running, tools=TOOLS, response_format={"type": "json_object"})[1:3] == (running.engine.script, [])
    assert outcome(running, tools=TOOLS, tool_choice="none")[2:] == ([], "stop")
    assert "weather" not in running.engine.prompt


def test_a_call_that_is_cut_short_is_not_reported_as_made(serve):
    running = serve("qwen", TAGS)
    assert outcome(running, tools=TOOLS, max_tokens=39)[2:] == ([("weather", '{"ci')], "length")
    assert outcome(running, tools=TOOLS, stop="ty")[2:] == ([("weather", '{"ci')], "stop")


def test_a_thought_that_the_prompt_began_is_kept_out_of_the_json(serve):
    asked = {"response_format": json_schema(CITY), "extra_body": {"chat_template_kwargs": {"ending": "<think>\n"}}}
    assert outcome(serve("qwen", 'Hm.</think>\n\n"Oslo"'), **asked) == ("Hm.", '"Oslo"', [], "stop")


@pytest.mark.parametrize("schema", [WEATHER, {"type": "array", "items": {"enum": ["a", 1, None]}, "minItems": 2}, None])
def test_json_fits_its_schema_whatever_the_model_prefers(serve, schema):
    wanted = json_schema(schema) if schema else {"type": "json_object"}
    asked = {"response_format": wanted, "temperature": 1, "seed": 1, "n": 4, "logprobs": True}
    reply = chat(serve("no tools", "No."), **asked)
    for choice in reply.choices:
        jsonschema.validate(json.loads(choice.message.content), schema or {"type": "object"})
        assert choice.logprobs.content[0].logprob < -40  # the model's own


@pytest.mark.parametrize(
    ("family", "ending"),
    [
        ("llama", '|assistant:{"name": "weather", "parameters": {"city": "é"}}|tool:call_1Cold|user:And?'),
        ("old mistral", '{"city": "é"}, "id": "74196fe72"}]|tool:74196fe72Cold|user:And?'),
        ("no tools", '{"city": "é"}}\n</tool_call>|user:The tool returned: Cold\nAnd?'),
    ],
)
def test_the_model_sees_the_tools_and_the_history(serve, family, ending):
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": r'{"city":"\u00e9"}'}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Cold"},
        {"role": "user", "content": "And?"},
    ]
    chat(running := serve(family), messages=messages, tools=TOOLS)
    assert json.dumps(WEATHER) in running.engine.prompt
    assert running.engine.prompt.endswith(ending)


def tool(parameters, **options):
    return {"type": "function", "function": {"name": "other", "parameters": parameters, **options}}


UNIQUE = {"properties": {"a": {"type": "array", "uniqueItems": True}}}
CHAIN = {f"{n}": {"type": "array", "items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(1300)} | {"1300": {}}
SCHEMA = "response_format.json_schema.schema"


@pytest.mark.parametrize(
    ("family", "asked", "param", "reason"),
    [
        ("qwen", {"response_format": json_schema({"type": "text"})}, SCHEMA, "text"),
        ("qwen", {"response_format": json_schema({"pattern": "(?=a)"})}, SCHEMA, "look-around.* not supported$"),
        ("qwen", {"response_format": json_schema({"$ref": "other.json"})}, SCHEMA, "other.json"),
        ("qwen", {"response_format": json_schema(UNIQUE | {"x-guidance": {"lenient": True}})}, SCHEMA, "uniqueItems"),
        ("qwen", {"response_format": json_schema({"$ref": "#/$defs/0", "$defs": CHAIN})}, SCHEMA, "memory or time"),
        ("qwen", {"response_format": {"type": "json_schema"}}, "response_format", "needs json_schema"),
        ("qwen", {"tools": [*TOOLS, tool(UNIQUE, strict=True)]}, "tools.2.function.parameters", "uniqueItems"),
        ("qwen", {"tools": [tool({"type": "string"})]}, "tools.0.function.parameters", "must be object"),
        ("qwen", {"tools": [tool({}, name='a"')]}, "tools.0.function.name", "pattern"),
        ("qwen", {"tools": TOOLS * 2}, "tools", "same name"),
        ("qwen", {"tools": TOOLS, "tool_choice": tool({})}, "tool_choice", "not among"),
        ("qwen", {"tools": TOOLS, "tool_choice": "any"}, "tool_choice", "required"),
        ("qwen", {"tool_choice": "required"}, "tool_choice", "no tools"),
        ("qwen", {"tools": TOOLS, "extra_body": {"ignore_eos": True}}, "ignore_eos", "combined"),
        ("qwen", {"messages": [{"role": "tool", "content": "a"}]}, "messages.0", "tool_call_id"),
        ("llama", {"tools": TOOLS, "response_format": {"type": "json_object"}}, "tool_choice", "bare JSON"),
        ("unknown", {"tools": TOOLS}, "tools", "has another"),
    ],
    ids=range(17),
)
def test_what_cannot_be_honoured_is_refused_before_the_stream_starts(serve, family, asked, param, reason):
    with pytest.raises(openai.BadRequestError, match=reason) as refusal:
        chat(serve(family), **asked, stream=True)
    assert refusal.value.param == param


def test_a_tool_that_is_not_strict_may_have_keywords_that_cannot_be_enforced(serve):
    assert outcome(serve("qwen", "Hello"), tools=[tool(UNIQUE)])[1] == "Hello"


def test_a_schema_that_fails_within_a_reply_fails_only_its_request(serve):
    running = serve("qwen", '"Oslo"')
    endless = {"type": "object", "properties": {"a": {"$ref": "#/properties/a"}}, "required": ["a"]}
    asked = {"response_format": json_schema(endless)}
    with pytest.raises(openai.BadRequestError, match="cannot be enforced"):
        chat(running, **asked)
    with pytest.raises(openai.APIError, match="cannot be enforced"):
        list(chat(running, **asked, stream=True))
    assert outcome(running, response_format=json_schema(CITY))[1] == '"Oslo"'


def test_replies_outlive_the_processes_that_constrain_them(serve, monkeypatch):
    def kill_them(job):
        if job.generated == 5 and not killed:
            killed.extend(set(psutil.Process().children(recursive=True)) - before)
            for process in killed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            wait_until(lambda: all(map(has_ended, killed)))

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    killed, before = [], set(psutil.Process().children(recursive=True))
    monkeypatch.setitem(TEMPLATES, "its own", TEMPLATES["no tools"])
    running = serve("its own", ARGUMENTS)
    chat(running)
    assert set(psutil.Process().children(recursive=True)) <= before  # a plain request starts none
    running.engine.on_step = kill_them
    reply = chat(running, response_format=json_schema(WEATHER), n=2)
    assert killed
    assert [choice.message.content for choice in reply.choices] == [ARGUMENTS] * 2


@settings(max_examples=30)
@given(cuts=st.lists(st.integers(0, 200)))
def test_parts_do_not_depend_on_where_tokens_end(cuts):
    text = f"<think>a</</think>\n<tool {TWO_TAGS}"
    calls = Calls(TAGGED, None, {"weather": Schema("", {}, False)}, is_required=False, is_parallel=True)
    splitter, ends, found = Splitter(Structure(None, calls, "optional")), [0, *sorted(cuts), 999], []
    for start, end in itertools.pairwise(ends):
        for field, piece in splitter.add(text[start:end], last=end == 999):
            found.append((field, found.pop()[1] + piece if found and found[-1][0] == field else piece))
    assert [piece for _, piece in found] == ["a</", "<tool ", *CALLS[0], *CALLS[1]]
