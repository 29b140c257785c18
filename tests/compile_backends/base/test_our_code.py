"""How our own code is digested into cache keys, copied into exports, and started under another interpreter."""

import json
import subprocess
import venv

import pytest

from compile_backends.base.command import activation
from compile_backends.base.deployment import Container
from compile_backends.base.export_files import SERVE_COMMAND, ServedModel
from compile_backends.base.source_digest import source_digest
from compile_backends.runtime.serving.engine import Capacity
from search_spaces.model.source import ModelSource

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


def test_a_model_without_a_kv_cache_can_be_served(tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"pad_token_id": 1}))
    config = {"model_type": "mamba", "vocab_size": 300, "eos_token_id": 0}
    model = ModelSource(str(tmp_path), config, files=["generation_config.json"])
    (output := tmp_path / "out").mkdir()
    served = ServedModel(model, "engine", [], {}, Capacity(2, 64), {})
    deployment = served.export(output, {"numpy": "1.26.4"}, Container(SERVE_COMMAND))
    sizes = {"batch_size": 2, "max_context": 64, "max_positions": 64, "vocabulary": 300}
    assert deployment.settings["serving"] == sizes | {"stop_tokens": [0]}
    assert [line for line in deployment.requirements if "numpy" in line] == ["numpy==1.26.4"]


def test_a_virtual_environment_gets_what_its_activate_script_sets(tmp_path):
    venv.create(tmp_path / "my env", symlinks=True)
    script = 'PATH=/usr/bin:/bin; . "$0/bin/activate"; echo "$PATH"; echo "$VIRTUAL_ENV"'
    path, root = subprocess.check_output(["sh", "-c", script, tmp_path / "my env"], text=True).splitlines()
    found = activation(str(tmp_path / "my env/bin/python"), {"PATH": "/usr/bin:/bin"})
    assert found == {"PATH": path, "VIRTUAL_ENV": root}


def test_a_plain_folder_keeps_its_place_on_the_path(tmp_path):
    (tmp_path / "python3").touch(mode=0o755)
    assert activation("python3", {"PATH": f"/cuda/bin:{tmp_path}"}) == {}
    assert activation(str(tmp_path / "python3"), {"PATH": "/cuda/bin"}) == {"PATH": f"{tmp_path}:/cuda/bin"}
