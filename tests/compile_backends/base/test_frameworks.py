import copy
import math
import subprocess
import sys
import threading
from importlib import metadata

import pytest

from compile_backends.base.command import package_versions
from compile_backends.base.export_files import copy_code
from compile_backends.runtime.frameworks.likelihood import perplexity
from compile_backends.runtime.frameworks.lockstep import arrivals, left_padded, lending_this_thread, stream
from compile_backends.runtime.frameworks.older_config import for_transformers_4
from search_spaces.errors import InputError

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 1024}
OLDER_FIELDS = {
    "qwen2": {"rope_theta": 1e6},
    "llama": {"rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    "phi": {"rope_theta": 2e4, "partial_rotary_factor": 0.4},
    "gpt_neox": {"rotary_emb_base": 3e4, "rotary_pct": 0.5},
    "gemma3_text": {
        "rope_theta": 2e6,
        "rope_local_base_freq": 3e4,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
}


def counting(done, fail_at=None):
    def generate(streamer):
        streamer.put([[7, 7], [7, 7]])
        for step in range(3):
            if step == fail_at:
                raise MemoryError("no room")
            done.append(step)
            streamer.put([step, -step])

    return generate


def test_the_library_never_runs_ahead_of_the_clock():
    done = []
    assert [(step, len(done)) for step in stream(counting(done))] == [([0, 0], 1), ([1, -1], 2), ([2, -2], 3)]


def test_the_librarys_error_reaches_the_caller():
    with pytest.raises(MemoryError, match="no room"):
        list(stream(counting([], fail_at=2)))


def test_an_abandoned_generation_ends():
    steps = stream(counting(done := []))
    next(steps)
    steps.close()
    assert len(list(stream(counting([])))) == 3
    assert done == [0]


def test_a_lent_thread_runs_the_library_and_gets_its_errors():
    threads = []
    assert lending_this_thread(lambda: list(stream(lambda _: threads.append(threading.current_thread())))) == []
    assert threads == [threading.current_thread()]
    with pytest.raises(MemoryError, match="no room"):
        lending_this_thread(lambda: list(stream(counting([], fail_at=1))))


def test_a_short_sequence_stops_counting():
    assert list(arrivals("abc", [1, 3])) == [[0, 1], [1], [1]]
    assert left_padded([[5], [6, 7]], 3) == ([[0, 0, 5], [0, 6, 7]], [[0, 0, 1], [0, 1, 1]])


def test_perplexity_weighs_each_token_alike():
    import torch

    logits = torch.tensor([[0.5, 0.25, 0.25]] * 3).log()
    assert perplexity(lambda _: logits, [[0, 0, 0], [0, 1]]) == pytest.approx(16 ** (1 / 3))
    assert math.isnan(perplexity(lambda _: logits * math.nan, [[0, 1]]))


def test_absent_packages_and_interpreters_say_what_to_install():
    assert package_versions(sys.executable, ["numpy"], ["absent"], advice="") == {"numpy": metadata.version("numpy")}
    with pytest.raises(InputError, match="lacks absent; get it"):
        package_versions(sys.executable, ["numpy", "absent"], advice="get it")
    with pytest.raises(InputError, match=r"/no/python: .*; get it"):
        package_versions("/no/python", ["numpy"], advice="get it")


def test_copied_sources_need_only_the_standard_library(tmp_path):
    copy_code(tmp_path, "runtime/frameworks")
    code = "from compile_backends.runtime.frameworks import job, lockstep, pretrained; print(job.__file__)"
    assert str(tmp_path) in subprocess.check_output([sys.executable, "-ES", "-c", code], cwd=tmp_path, text=True)


@pytest.mark.parametrize(("family", "fields"), OLDER_FIELDS.items())
def test_it_undoes_what_the_real_transformers_5_does_to_a_config(family, fields):
    from transformers import CONFIG_MAPPING

    given = {"model_type": family, **fields}
    assert for_transformers_4(given) == given
    saved = CONFIG_MAPPING[family].from_dict(copy.deepcopy(given)).to_dict()
    newer = {"model_type": family, "rope_parameters": saved["rope_parameters"]}
    assert for_transformers_4(newer) == newer | fields
    assert for_transformers_4({"text_config": newer}) == {"text_config": newer | fields}


def test_the_default_that_transformers_4_wrote_beside_the_newer_field_is_replaced():
    saved_twice = {"rope_theta": 1e4, "rope_scaling": None, "rope_parameters": {"rope_theta": 5e5}}
    assert for_transformers_4(saved_twice) == saved_twice | {"rope_theta": 5e5}
