"""The name `tuner` on the package index is another project's, so nothing may tell a user to install by it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("tuner", "storage", "compile_backends", "search_spaces", "docs", "examples", "benchmarks")
BY_NAME = re.compile(r"""(?<![\w/.-])tuner\[|\b(?:pipx?|uv|uv tool) (?:install|add) (?:-\S+ )*["'`]?tuner(?![\w/-])""")


@pytest.mark.parametrize("advice", ["pip install 'tuner[postgres]'", "Needs tuner[onnx]", "pip install -U tuner"])
def test_such_advice_is_recognized(advice):
    assert BY_NAME.search(advice)


def test_no_message_or_page_installs_the_project_by_its_name():
    files = [*ROOT.glob("*.md"), *(path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))]
    texts = [path for path in files if path.suffix in ("", ".py", ".md", ".yaml", ".jinja", ".sh") and path.is_file()]
    assert [path for path in texts if BY_NAME.search(path.read_text("utf-8", errors="replace"))] == []
