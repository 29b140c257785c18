"""Trials and exports of the vllm backend, against the stand-in."""

import os
import subprocess
from pathlib import Path

import psutil
import pytest
import yaml

from search_spaces.errors import InputError
from search_spaces.units import GIB
from storage.artifact_cache import ArtifactCache
from tests.support.one_trial import LocalStudy
from tests.support.vllm_host import QUICK, vllm_host
from tests.support.waiting import wait_until
from tuner.measure.traffic.command import reserved_port
from tuner.measure.traffic.http import Endpoint
from tuner.search.proposal.facts import build_of
from tuner.study.learning import observe
from tuner.study.screen import Screen

SPACE = {"batch_size": [2, 4], "dtype": ["bf16", "fp16"]}


@pytest.fixture
def host(tmp_path):
    return vllm_host(tmp_path / "env")


@pytest.fixture
def make_study(host, tiny_llama, tmp_path):
    content = {"model": str(tiny_llama), "backend": host.backend, "space": SPACE, "quality": {"tokens": 30}, **QUICK}
    return lambda **more: LocalStudy(tmp_path, **content | more)


def is_gone(start):
    living = [p for p in psutil.process_iter(["status"]) if p.pid in start["pids"] and p.info["status"] != "zombie"]
    return not living and not Path(start["shared"]).exists()


def test_the_installed_release_decides_the_defaults(make_study, host):
    study = make_study(device="l4", backend=host.backend | {"version": "0.35.0"})
    assert study.problem.record.baseline["block_seq_stride"] == 16  # it is 64 from 0.34 on
    assert {"max-num-seqs", "chat-template"} <= set(study.problem.toolchain.options)


@pytest.mark.parametrize(
    ("content", "refusal"),
    [
        ({"space": {"flags": {"--sead": [1, 2]}}}, r"vLLM 0.32.0\+cpu has no option --sead; did you mean 'seed'"),
        ({"baseline": {"flags": {"--watermark.level": 1}}}, "has no option --watermark; take it out"),
        ({"space": {"num_speculative_tokens": [0, 2]}}, "has no option --speculative-config"),
    ],
)
def test_an_option_that_the_release_lacks_is_refused_by_name(make_study, content, refusal):
    with pytest.raises(InputError, match=refusal):
        make_study(**content)


def test_a_missing_plugin_is_named(make_study):
    with pytest.raises(InputError, match="lacks vllm-gaudi; install vLLM and vllm-gaudi"):
        make_study(device="gaudi2", space={"batch_size": [2, 4]})


def test_only_changes_that_miss_the_compile_cache_need_another_build(make_study):
    problem = make_study().problem

    def build(**changes):
        return build_of(problem, problem.record.baseline | changes)

    assert build(enable_prefix_caching=False, kv_cache_memory_bytes=1 << 27) == build()
    assert build(batch_size=2) != build() != build(VLLM_ANYTHING="1")
    assert build(enforce_eager=True, batch_size=2) == build(enforce_eager=True, batch_size=4)


def test_trials_share_scores_and_the_compile_cache_and_leave_nothing(make_study, host):
    study = make_study()
    first, second, third = (study.trial(each) for each in ({}, {"enable_prefix_caching": False}, {"dtype": "fp16"}))
    assert (first.outcome, first.prefix_hit_rate, first.kv_pool_tokens) == ("ok", 0.25, 23296)
    assert first.preemptions > 0
    assert [t.perplexity_increase for t in (first, second, third)] == pytest.approx([0, 0, 0.01])
    assert [event["dtype"] for event in host.events("score")] == ["bfloat16"] * 2 + ["float16"] * 2  # two windows each
    assert [t.build.cached for t in (first, second, third)] == [False, True, False]
    assert second.compile_seconds == 0.01 < 0.25 <= third.compile_seconds
    starts = host.events("start")
    assert len(starts) == 3
    assert Path(starts[0]["variables"]["VLLM_CACHE_ROOT"]).name in {
        entry.name for entry in ArtifactCache(study.home.cache).entries()
    }
    wait_until(lambda: all(map(is_gone, starts)))


def test_on_a_gpu_the_log_gives_the_peak_and_a_bad_format_loses(make_study, host):
    study = make_study(device={"name": "l4", "count": 2}, space={"dtype": ["bf16", "fp8"]})
    baseline, quantized = study.trial(), study.trial({"dtype": "fp8"})
    capacity = study.problem.device.memory_bytes
    assert baseline.peak_bytes == pytest.approx(capacity - (20 << 30), rel=0.01)
    assert not observe(study.problem.backend, baseline).is_lower_bound
    assert Screen(study.problem).refusal(quantized.config) is None
    assert (quantized.outcome, quantized.perplexity_increase) == ("over_limit", pytest.approx(0.2))
    assert host.events("start")[0]["variables"]["CUDA_VISIBLE_DEVICES"] in ("0", "1")


def test_a_server_whose_scores_are_not_numbers_cannot_win_even_as_the_baseline(make_study):
    trial = make_study(baseline={"env": {"FAULT": "nan"}}).trial()
    assert (trial.outcome, trial.reason.partition(":")[0]) == ("over_limit", "its perplexity is nan")


def test_a_server_that_dies_while_scoring_keeps_its_reading_and_cannot_win(make_study):
    trial = make_study().trial({"FAULT": "dies-scoring"})
    assert (trial.outcome, trial.unchecked, trial.capacity > 0) == ("over_limit", ["perplexity_increase"], True)
    assert "quality went unchecked, because a request for prompt_logprobs got no answer" in trial.notes


def test_a_server_that_is_healthy_and_cannot_generate_times_out(make_study, host):
    assert make_study(timeouts={"start": "2s", "run": "2s"}).trial({"FAULT": "hangs"}).outcome == "timeout"
    wait_until(lambda: is_gone(host.events("start")[0]))


def test_the_export_starts_what_the_trial_started(make_study, host, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_FROM_THE_SHELL", "1")
    monkeypatch.setenv("VLLM_API_KEY", "sesame")
    study = make_study(name="vllm")
    export = study.deploy(study.trial({"batch_size": 2, "--seed": 3, "NOTE": "it's $HOME"}), tmp_path / "export")
    with reserved_port() as port:
        environment = {"PATH": os.environ["PATH"], "PYTHON": host.backend["python"], "PORT": str(port)}
        with subprocess.Popen([export / "serve.sh"], env=environment, start_new_session=True) as server:
            try:
                wait_until(lambda: Endpoint(port).fetch("/health")[0] == 200)
            finally:
                os.killpg(server.pid, 9)
    measured, exported = host.events("start")
    Path(exported["shared"]).unlink()
    assert exported["options"] == measured["options"] | {"model": "model"}
    assert exported["host"] == measured["host"] == "127.0.0.1"
    of_the_trial = ("VLLM_CACHE_ROOT", "VLLM_RPC_BASE_PATH")
    assert exported["variables"] == {n: value for n, value in measured["variables"].items() if n not in of_the_trial}
    wanted = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_FROM_THE_SHELL": "1", "NOTE": "it's $HOME"}
    assert wanted.items() <= exported["variables"].items()
    assert not [file for file in export.iterdir() if file.is_file() and "sesame" in file.read_text()]
    assert (export / "Dockerfile").read_text().startswith("FROM vllm/vllm-openai-cpu:v0.32.0\n")
    deployment, service = yaml.safe_load_all((export / "kubernetes.yaml").read_text())
    assert service["metadata"]["name"] == "model-vllm"
    assert deployment["spec"]["template"]["spec"]["volumes"][0]["emptyDir"] == {"medium": "Memory"}


@pytest.mark.skipif(not os.environ.get("TUNER_TEST_VLLM_PYTHON"), reason="TUNER_TEST_VLLM_PYTHON names no vLLM")
def test_a_real_vllm_is_measured_and_scored(tmp_path):
    before = set(Path("/dev/shm").glob("psm_*"))
    study = LocalStudy(
        tmp_path,
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        backend={"name": "vllm", "python": os.environ["TUNER_TEST_VLLM_PYTHON"]},
        workload={"input_tokens": 48, "output_tokens": 8},
        baseline={"dtype": "fp32", "enforce_eager": True, "batch_size": 4, "max_model_len": 128},
        quality={"tokens": 110},
    )
    trial = study.trial()
    assert trial.outcome == "ok", trial.reason
    assert 2 < trial.perplexity < 200
    assert (trial.preemptions, trial.prefix_hit_rate) == (0, 0)
    assert trial.kv_pool_tokens >= 128
    wait_until(lambda: set(Path("/dev/shm").glob("psm_*")) <= before)


# Before 0.36 a start that compiles gets a smaller KV pool, so later starts are given the pool that was measured.


@pytest.mark.parametrize(("release", "pinned"), [("0.32.0", 20 * GIB), ("0.36.0", None)])
def test_the_export_has_the_pool_that_the_trial_logged(release, pinned, tiny_llama, tmp_path):
    backend = vllm_host(tmp_path / "env", release).backend
    content = {"model": str(tiny_llama), "backend": backend, "device": "l4", "space": {"batch_size": [2, 4]}}
    study = LocalStudy(tmp_path, **content, **QUICK, quality={"tokens": 30})
    export = study.deploy(study.trial(), tmp_path / "export")
    assert yaml.safe_load((export / "vllm.yaml").read_text()).get("kv-cache-memory-bytes") == pinned
