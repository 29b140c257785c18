"""Real llama.cpp, on tiny random models."""

import json
import os
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import gguf
import pytest

from compile_backends.llama_cpp.formats import types_from
from search_spaces.errors import InputError
from search_spaces.model.source import find_model
from tests.support.llama_cpp import programs, write_gguf
from tests.support.one_trial import LocalStudy
from tests.support.waiting import wait_until
from tuner.measure.traffic.command import reserved_port
from tuner.search.proposal.guide import Guide
from tuner.study.other_models import changed_models
from tuner.study.screen import Screen

TEXT = "abcdefg " * 6


@pytest.fixture
def study(tmp_path):
    def define(hidden=64, **content):
        write_gguf(tmp_path / "tiny.gguf", hidden=hidden, layers=8 if hidden > 64 else 2)
        usual = {"workload": {"input_tokens": 12, "output_tokens": 4}, "quality": {"tokens": 128}}
        backend = {"name": "llama-cpp", "bin": str(programs())}
        return LocalStudy(tmp_path, **{"model": "./tiny.gguf", "backend": backend, **usual, **content})

    return define


def built(problem, changes, folder):
    """The config, and the folders of its steps."""
    config, folders = problem.space.complete({"num_cores": 1, **changes}), {}
    for step in problem.backend.build_steps(config, problem.toolchain):
        (output := folder / config["dtype"]).mkdir()
        subprocess.run(step.command(output, {}).arguments, check=True, capture_output=True)
        folders[step.name] = output
    return config, folders


@pytest.mark.parametrize("hidden", [64, 256])
def test_each_type_has_the_size_that_was_predicted(study, tmp_path, hidden):
    problem = study(hidden).problem
    for dtype in types_from(problem.backend.file)[1:] if hidden == 64 else ["q4_k_m", "q6_k", "q3_k_m"]:
        file = built(problem, {"dtype": dtype}, tmp_path)[1]["weights"] / "model.gguf"
        stored = sum(tensor.n_bytes for tensor in gguf.GGUFReader(file).tensors)
        assert problem.backend.sized.weights(dtype).total == pytest.approx(stored, rel=0.06), dtype
        assert find_model(str(file), Path()).gguf.dtype == dtype


def test_another_checkpoint_is_scored_against_the_model_and_exported(study, tmp_path):
    write_gguf(tmp_path / "twin.gguf", hidden=64)
    write_gguf(tmp_path / "damaged.gguf", hidden=64, seed=1)
    space = {"checkpoint": [None, "./twin.gguf", "./damaged.gguf"], "speculation": ["none", "ngram"]}
    local = study(space=space, baseline={"num_cores": 1}, timeouts={"run": "2s"})
    assert local.trial().outcome == "ok"
    assert local.trial({"checkpoint": "./damaged.gguf"}).outcome == "over_limit"
    twin = local.trial({"checkpoint": "./twin.gguf", "speculation": "ngram"})
    assert (twin.outcome, twin.perplexity_increase) == ("ok", 0)
    described = json.loads((local.deploy(twin, tmp_path / "out") / "config.json").read_text())
    assert (tmp_path / "out/model/twin.gguf").exists()
    assert described["other_models"]["checkpoint"]["name"] == "./twin.gguf"
    assert any("English prose" in warning for warning in described["warnings"])


def test_a_lossy_config_is_held_to_the_given_file(study, monkeypatch):
    local = study(limits={"perplexity_increase": "0.0001%"}, baseline={"num_cores": 1}, timeouts={"run": "2s"})
    monkeypatch.setenv("LLAMA_ARG_CACHE_TYPE_K", "of the shell")  # it would stop any of the programs
    assert local.problem.backend.score_step(local.problem.record.baseline, [[1, 2]]) is None
    trials = [local.trial(changes) for changes in ({"dtype": "q4_0"}, {"kv_dtype": "q4_0", "cache_type_v": "q4_0"})]
    assert [(trial.outcome, 1e-4 < trial.perplexity_increase < 0.3) for trial in trials] == [("over_limit", True)] * 2
    guide = Guide(local.problem, Screen(local.problem), ())
    guide.learn(trials)
    others = [{**config, "batch_size": 8} for config in (*(t.config for t in trials), local.problem.record.baseline)]
    assert list(map(guide.is_worth_trying, others)) == [False, False, True]


def test_an_option_must_exist(study):
    with pytest.raises(InputError, match="has no option --no-jinjer"):
        study(space={"flags": {"--no-jinjer": [True]}})


@contextmanager
def serving(export, **variables):
    with reserved_port() as port:
        environment = {**os.environ, "PORT": str(port), **variables}

        def ask(path, body=None, key=""):
            data, headers = body and json.dumps(body).encode(), {"Authorization": f"Bearer {key}"}
            request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
            try:
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
                    return json.load(reply)
            except OSError:
                return None

        with subprocess.Popen([export / "serve.sh"], env=environment) as server:
            try:
                wait_until(lambda: ask("/health") or server.poll() is not None)
                yield ask
            finally:
                server.kill()


@pytest.mark.parametrize("speculation", ["ngram", "draft"])
def test_the_export_guesses_ahead_and_needs_its_key(study, tmp_path, speculation):
    draft = write_gguf(tmp_path / "small.gguf", parts=2)
    (tmp_path / "trace.jsonl").write_text(json.dumps({"prompt": TEXT, "output_tokens": 60}) + "\n")
    space = {"speculation": ["none", speculation], "draft_model": f"./{draft.name}"}
    problem = study(workload={"trace": "trace.jsonl"}, space=space).problem
    chosen = {"dtype": "q8_0", "speculation": speculation, "draft_model": space["draft_model"], "--spec-draft-p-min": 0}
    config, folders = built(problem, chosen, tmp_path)
    (export := tmp_path / "export").mkdir()
    problem.backend.write_deployment(config, folders, export)
    assert problem.backend.changed_files(problem.toolchain) == []
    write_gguf(tmp_path / "small.gguf", parts=2, seed=1)
    write_gguf(tmp_path / "tiny.gguf", seed=1)
    assert len(type(problem).of(problem.record).backend.changed_files(problem.toolchain)) == 1
    assert list(changed_models(problem.record)) == [space["draft_model"]]

    with serving(export, LLAMA_API_KEY="sesame") as ask:
        body = {"prompt": TEXT, "max_tokens": 60, "ignore_eos": True, "temperature": 0}
        assert ask("/v1/completions", body) is None
        reply = ask("/v1/completions", body, "sesame")
    assert (reply["model"], reply["usage"]["completion_tokens"]) == ("tiny.gguf", 60)
    assert reply["timings"]["draft_n"] > 0
    exposed = {"PATH": os.defpath, "BIND_ADDRESS": "0.0.0.0", "LLAMA_SERVER": "true"}
    refused = subprocess.run([export / "serve.sh"], env=exposed, capture_output=True, text=True, check=False)
    assert (refused.returncode, "Set LLAMA_API_KEY" in refused.stderr) == (1, True)
