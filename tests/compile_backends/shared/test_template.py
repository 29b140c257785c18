import pytest

from compile_backends.shared.user_commands.template import Template

CONFIG = {"Tile": 8, "mode": "a b; {Tile} $(x)", "fast": True, "-O": 2, "-g": None, "-x": True}


@pytest.mark.parametrize(
    ("argument", "filled"),
    [
        ("-t{Tile}x{Tile}", ["-t8x8"]),
        ("{mode}", ["a b; {Tile} $(x)"]),
        ("{fast}", ["true"]),
        ("{artifact}/a.out", ["/cache/a.out"]),
        ("{flags}", ["-O=2", "-x"]),
        ("{{Tile}}", ["{Tile}"]),
        ('{{"tile": {Tile}}}', ['{"tile": 8}']),
        ('{"a": {"tile": {Tile}}}', ['{"a": {"tile": 8}}']),
        ("{print $1} ${HOME} {}", ["{print $1} ${HOME} {}"]),
    ],
)
def test_fill(argument, filled):
    assert Template((argument,)).fill(CONFIG, {"artifact": "/cache"}) == filled
