import re

import pytest

from compile_backends.shared import source_digest as module

CODE = '''"""Adds."""
from here import one

def add(x):
    """Adds one."""
    return x + one * 1  # simple
'''
ENTRIES = re.findall(r"# (.*)\n(\w{64}): (\w{64})", module._FIRST_RELEASE.read_text())


def digest(folder, **files):
    folder.mkdir()
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    return module.source_digest(str(folder))


def test_moving_a_file_or_rewording_its_comments_keeps_the_digest(tmp_path):
    reworded = CODE.replace("Adds", "Increments by").replace("simple", "plain").replace("here", "there.now")
    assert digest(tmp_path / "old", a=CODE, b="x = 1") == digest(tmp_path / "new", z=f"\n\n{reworded}", b="x  =  (1)")


@pytest.mark.parametrize(
    ("old", "new"), [("+", "-"), ("* 1", "* 2"), ("* 1", "* 1.0"), ("* 1", "* True"), ("(x)", "(x=None)"), ("add", "f")]
)
def test_a_change_of_the_code_changes_the_digest(tmp_path, old, new):
    assert digest(tmp_path / "old", a=CODE) != digest(tmp_path / "new", a=CODE.replace(old, new))


def test_the_code_of_a_subfolder_counts(tmp_path):
    before = digest(tmp_path / "old", a=CODE)
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "a.py").write_text(CODE)
    digest(tmp_path / "new" / "gpu", b="x = 1")
    assert module.source_digest(str(tmp_path / "new")) != before


@pytest.mark.parametrize(("names", "first_release"), [(names, then) for names, _, then in ENTRIES])
def test_each_entry_for_the_first_release_is_current(names, first_release):
    advice = f"the code in {names} has changed, so users must build again; if that is needed, delete this entry"
    assert module.source_digest(*names.split()) == first_release, advice


def test_each_entry_says_which_files_it_is_for():
    assert len(ENTRIES) == len(re.findall(r"(?m)^\w", module._FIRST_RELEASE.read_text()))
