"""What `tuner show` says of a study that has stopped."""

import pytest

from search_spaces.errors import TunerError
from tests.support.cli import tuner_in_process
from tests.support.search import Scripted


def test_a_stopped_study_has_no_running_trials():
    def stop(config, request):
        raise TunerError("the cluster is gone")

    with pytest.raises(TunerError):
        Scripted(stop).drive(backend={"name": "command", "run": ["true", "{n}"]}, space={"n": [1, 2]})
    shown = tuner_in_process("show", "command-cpu").stdout
    assert "unfinished" in shown
    assert "running" not in shown
