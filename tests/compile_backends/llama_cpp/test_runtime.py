import json

import pytest

from compile_backends.llama_cpp.runtime import score


@pytest.mark.parametrize("printed", ["[1]9.0,[2]8.0,[3]6.0,", "[1]9.0,[2]8.0,"])
def test_a_score_is_the_same_if_the_last_figure_is_lost(tmp_path, printed):
    score({"arguments": ["echo", printed], "text": "", "windows": 2}, file := tmp_path / "score.json")
    assert json.loads(file.read_text()) == 8
