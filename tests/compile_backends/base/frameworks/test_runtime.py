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
from search_spaces.errors import InputError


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
