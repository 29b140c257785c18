import contextlib
import shutil

import pytest

from tests.support.own_server import Running

TEMPLATE = "{{ greeting }}{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}"


@pytest.fixture(scope="module")
def folder(tiny_llama, tmp_path_factory):
    copy = tmp_path_factory.mktemp("served")
    shutil.copy(tiny_llama / "tokenizer.json", copy)
    (copy / "chat_template.jinja").write_text(TEMPLATE)
    return copy


@pytest.fixture(scope="module")
def shared(folder):
    with contextlib.closing(Running(folder)) as running:
        yield running


@pytest.fixture
def held(folder):
    with contextlib.closing(Running(folder)) as running:
        running.engine.held = True
        yield running
