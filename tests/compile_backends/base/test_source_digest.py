import pytest

from compile_backends.base.source_digest import source_digest

KERNEL = '''"""Adds."""
from math import floor
from compile_backends.helpers import one
from compile_backends import tables

def add(x):
    """Adds one."""
    return floor(x) + one() * 1 + tables.OFFSET  # simple
'''
FILES = {
    "compile_backends/kernels/add.py": KERNEL,
    "compile_backends/kernels/gpu/add.py": "TILE = 16",
    "compile_backends/helpers.py": "def one():\n    from search_spaces.units import UNIT\n    return UNIT",
    "compile_backends/others.py": "def one():\n    return 2",
    "compile_backends/tables.py": "import compile_backends.kernels.add\nOFFSET = 0",
    "compile_backends/unrelated.py": "NAME = 'x'",
    "search_spaces/units.py": "UNIT = 1",
}


def digest(root, *replacements):
    """Each replacement applies to the files' names as well as their text."""
    for file in FILES.items():
        name, text = file
        for old, new in replacements:
            name, text = name.replace(old, new), text.replace(old, new)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return source_digest("kernels", package=root / "compile_backends")


@pytest.mark.parametrize(
    "change", [("Adds", "Increments by"), ("simple", "plain"), ("helpers", "moved"), ("* 1", "*  (1)"), ("'x'", "'y'")]
)
def test_moving_rewording_or_changing_other_code_keeps_the_digest(tmp_path, change):
    assert digest(tmp_path / "old") == digest(tmp_path / "new", change)


@pytest.mark.parametrize(
    "change",
    [
        ("+", "-"),
        ("* 1", "* 1.0"),
        ("* 1", "* True"),
        ("add(x)", "add(x=None)"),
        pytest.param(("TILE = 16", "TILE = 32"), id="in a subfolder"),
        pytest.param(("import floor", "import ceil as floor"), id="another imported name"),
        pytest.param(("from math", "from numpy"), id="another library"),
        pytest.param(("helpers import", "others import"), id="another module of ours"),
        pytest.param(("OFFSET = 0", "OFFSET = 1"), id="a helper outside the folder"),
        pytest.param(("UNIT = 1", "UNIT = 2"), id="the helper of a helper"),
    ],
)
def test_a_change_of_the_code_changes_the_digest(tmp_path, change):
    assert digest(tmp_path / "old") != digest(tmp_path / "new", change)
