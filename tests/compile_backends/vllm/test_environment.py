"""The environment in which a trial starts vLLM."""

import pytest

from search_spaces.errors import InputError
from tests.support.one_trial import LocalStudy
from tests.support.vllm_host import QUICK, vllm_host
from tuner.output.summary import summary
from tuner.study.result import StudyResult

CARD = {"name": "card", "family": "amd", "architecture": "gfx942", "memory": "23GiB", "count": 2}


@pytest.fixture
def host(tmp_path):
    return vllm_host(tmp_path / "env", "0.36.0")


@pytest.fixture
def make_study(host, tiny_llama, tmp_path):
    content = {"model": str(tiny_llama), "backend": host.backend, "space": {"batch_size": [2, 4]}, **QUICK}
    return lambda **more: LocalStudy(tmp_path, **content | more)


def test_a_trial_has_the_users_cards_its_tools_and_time_to_start(make_study, host, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")
    (host.folder / "ninja").touch(mode=0o755)
    assert make_study(device=CARD).trial({"tp_degree": 2}).outcome == "ok"
    (start,) = host.events("start")
    assert start["cards"] == {"HIP_VISIBLE_DEVICES": "6,7", "CUDA_VISIBLE_DEVICES": "6,7"}
    assert start["ninja"] == str(host.folder / "ninja")
    assert int(start["variables"]["VLLM_ENGINE_READY_TIMEOUT_S"]) > 2 * 60 * 60
    assert start["options"]["distributed-timeout-seconds"] > 2 * 60 * 60


@pytest.mark.parametrize(
    "content",
    [{"baseline": {"flags": {"--device-ids": "1"}}}, {"space": {"env": {"CUDA_VISIBLE_DEVICES": ["0", "1"]}}}],
)
def test_a_study_cannot_choose_cards_against_the_pinning(make_study, content):
    with pytest.raises(InputError, match="each trial is given its own devices"):
        make_study(device="l4", **content)


def test_only_the_variables_that_vllm_declares_are_taken_from_the_shell(make_study, monkeypatch):
    monkeypatch.setenv("VLLM_FROM_THE_SHELL", "1")
    monkeypatch.setenv("VLLM_CUSTOMER", "acme")
    assert make_study().problem.toolchain.target_details == {"VLLM_FROM_THE_SHELL": "1"}


def test_kernels_that_fail_to_import_are_reported_once(make_study):
    study = make_study()
    trial = study.trial({"FAULT": "no-kernels"})
    assert trial.outcome == "environment"
    stopped = study.problem.record.updated(failure=f"trial 0 found the environment broken: {trial.reason}")
    shown = summary(StudyResult(stopped, "failed", study.facts, 1))
    assert shown.count("undefined symbol: _ZN3c10") == 1
    assert "install the build of vLLM" in shown
