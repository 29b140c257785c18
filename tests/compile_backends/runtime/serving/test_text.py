import functools
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from compile_backends.runtime.serving.chat import ChatTemplate
from compile_backends.runtime.serving.completion import Completion, Reader
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.schema import Message
from compile_backends.runtime.serving.text import Transcriber, load_tokenizer


def streamed(tokenizer, tokens, before=(), stops=()):
    new_transcriber = functools.partial(Transcriber, tokenizer, before, stops)
    completion = Completion(before, len(tokens), new_transcriber, (), new_transcriber())
    reader, pieces = Reader(completion), []
    completion.listener = lambda: pieces.append(reader.read())
    for token in tokens:
        completion.add(token)
    late = Reader(completion)
    assert [late.read() for _ in completion.tokens] == pieces
    return SimpleNamespace(text="".join(pieces), finish_reason=reader.finish_reason)


@pytest.fixture(scope="module")
def tokenizer(tiny_llama):
    return load_tokenizer(tiny_llama)


@given(tokens=st.lists(st.integers(0, 258), min_size=1, max_size=12), text=st.text(max_size=6))
def test_the_pieces_are_the_whole_text_though_tokens_split_characters(tokenizer, tokens, text):
    tokens = tokenizer.encode(text).ids + tokens
    assert streamed(tokenizer, tokens).text == tokenizer.decode(tokens)


@given(text=st.text("abé", min_size=1, max_size=12), stop=st.text("abé", min_size=1, max_size=4))
def test_text_ends_before_a_stop_string_and_none_of_that_is_sent(tokenizer, text, stop):
    completion = streamed(tokenizer, tokenizer.encode(text).ids, stops=["never", stop])
    assert completion.text == text.partition(stop)[0]
    assert completion.finish_reason == ("stop" if stop in text else "length")


def test_a_continuation_keeps_its_first_space_and_an_answer_does_not():
    tokenizer = Tokenizer(models.WordLevel({"▁one": 0, "▁two": 1}, "▁one"))
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(["<pad>"])
    assert streamed(tokenizer, [1, 2, 0], before=[0]).text == " two one"
    assert streamed(tokenizer, [1, 0]).text == "two one"


def template(folder, source):
    settings = {"chat_template": source, "bos_token": {"content": "<s>"}, "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return ChatTemplate(folder)


def test_templates_have_what_transformers_gives_them(tmp_path):
    source = """{{ bos_token }}{% for m in messages %}
    {% if loop.index > 2 %}{% break %}{% endif %}
    {% generation %}{{ m.role }}={{ m.content | tojson }};{% endgeneration %}
    {% endfor %}{{ '>' if add_generation_prompt and tools is none }}"""
    parts = [{"type": "text", "text": "<é>"}, {"type": "text", "text": "{{ 1 }}"}]
    messages = [Message(role="developer", content="a"), *[Message(role="user", content=parts)] * 2]
    rendered = template(tmp_path, [{"name": "default", "template": source}]).render(messages, {})
    assert rendered == '<s>system="a";user="<é>\\n{{ 1 }}";>'


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{% if %}", "template failed"),
    ],
)
def test_a_template_that_cannot_be_used_refuses_the_request(tmp_path, source, reason):
    with pytest.raises(RequestError, match=reason):
        template(tmp_path, source).render([Message(role="user", content="hi")], {})
