"""The real workers, on the stand-in for optimum-neuron."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from compile_backends.runtime.cards import neuron as cores
from search_spaces.errors import InputError
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import tuner
from tests.support.manifests import container_of, valid_manifest
from tests.support.oracle import Oracle
from tests.support.vendor_hosts import STAND_INS, BriefStudy, hollow_7b, neuron_host
from tuner.study.steps import build_steps
from tuner.workers.work import tasks_for

MIX = {"requests": [{"input_tokens": 1, "output_tokens": 9}, {"input_tokens": 21, "output_tokens": 3}]}


def study_on(host, model, **content):
    content = {"device": "inf2.xlarge", "workload": MIX} | content
    return BriefStudy(host.folder, model=str(model), backend=host.backend, **content)


def build(study, changes=None):
    config = study.problem.record.baseline | (changes or {})
    return tasks_for(study.problem, study.home, config, study.home.log("any", 0)).build(
        build_steps(study.problem, config), {}
    )


def test_the_knobs_and_the_users_flags_reach_the_compiler_and_the_shells_do_not(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setenv("NEURON_CC_FLAGS", "--model-type=generic")
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "a home with spaces"))
    study = study_on(host := neuron_host(tmp_path, chips=0), tiny_llama)
    changes = {"NEURON_CC_FLAGS": "--optlevel 3", "--enable-saturate-infinity": True}
    built = build(study, changes | {"dtype": "fp16", "projections": "separate", "sampling": "host", "batch_size": 3})
    (compiled,) = host.events("compile")
    expected = {"optlevel": 3, "enable_saturate_infinity": True, "model_type": None, "auto_cast": "none"}
    assert compiled["options"].items() >= expected.items()
    expected = {"torch_dtype": "float16", "fused_qkv": False, "on_device_sampling": False, "sequence_length": 24}
    assert compiled["neuron_config"].items() >= (expected | {"batch_size": 3, "tp_degree": 2}).items()
    assert set(built.checksums["module"]) == {"config.json", "model.pt", "neuron_config.json", "versions.json"}
    assert "Neuron compiler flags:" in study.home.log(study.problem.record.id, 0).read_text()


@pytest.mark.parametrize(("faults", "text"), [({"drops_level": True}, "-O3"), ({}, "--no-such-flag")])
def test_a_flag_that_is_lost_or_unknown_fails_the_trial(tiny_llama, tmp_path, faults, text):
    failure = build(study_on(neuron_host(tmp_path, **faults), tiny_llama), {"NEURON_CC_FLAGS": text}).failure
    assert failure.kind == "unsupported"
    assert text in failure.evidence


def test_compiles_that_overlap_keep_their_work_folders(tiny_llama, tmp_path):
    study = study_on(neuron_host(tmp_path, compiles_at_once=2), tiny_llama)
    with ThreadPoolExecutor() as pool:
        assert [built.failure for built in pool.map(build, [study] * 2, [{}, {"batch_size": 2}])] == [None, None]


def test_a_failed_compile_is_not_replayed(tiny_llama, tmp_path):
    study = study_on(neuron_host(tmp_path, compiler_is_killed=True), tiny_llama)
    assert build(study).failure.kind == "host_oom"
    neuron_host(tmp_path)
    assert build(study).failure is None


def test_the_library_gets_the_language_models_config_as_transformers_4_spells_it(tmp_path):
    scaling = {"rope_type": "linear", "factor": 2.0}
    text = {"hidden_size": 64, "num_hidden_layers": 2, "rope_parameters": {"rope_theta": 5e5, **scaling}}
    (model := tmp_path / "config.json").write_text(json.dumps({"model_type": "llama4", "text_config": text}))
    build(study_on(host := neuron_host(tmp_path), model))
    expected = text | {"model_type": "llama4_text", "rope_theta": 5e5, "rope_scaling": scaling}
    assert host.events("compile")[0]["config"].items() >= expected.items()


def test_built_on_a_plain_host_it_runs_on_the_cores_that_ray_lists(tiny_llama, tmp_path, home, monkeypatch):
    plain = study_on(neuron_host(tmp_path / "plain", chips=0), tiny_llama, device="trn2.48xlarge")
    assert "aws-neuronx-dkms" in plain.problem.toolchain.missing
    changes = {"tp_degree": 2, "batch_size": 2}
    assert not build(plain, changes).failure
    monkeypatch.setenv("TUNER_HOME", str(home.rename(tmp_path / "copied")))
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "0,2,3,4,5")
    monkeypatch.setenv("NEURON_RT_NUM_CORES", "1")
    study = study_on(host := neuron_host(tmp_path / "device", 2, "trn2"), tiny_llama, device="trn2.48xlarge")
    assert study.problem.toolchain.devices == ["2", "3", "4", "5"]
    trial = study.trial(changes | {"NEURON_RT_EXEC_TIMEOUT": 90})
    assert (trial.outcome, trial.build.cached) == ("ok", True), trial.reason
    assert [(load["cores"], load["timeout"]) for load in host.events("load")] == [([2, 3], "90")]
    assert trial.peak_bytes == pytest.approx(1.24 * 2**30, rel=0.01), "its own cores, each of two physical ones"

    export = study.deploy(trial, tmp_path / "export")
    assert {"model.pt", "tokenizer.json", "checkpoint"} <= {file.name for file in (export / "model").iterdir()}
    assert "does not start on Neuron driver 2.29" in (export / "README.md").read_text()
    assert '"--", "optimum-cli", "neuron", "serve", "--model", "model"' in (export / "Dockerfile").read_text()
    assert "pip install" not in (export / "Dockerfile").read_text(), "the image has no pip"
    limits = container_of(valid_manifest(export)["Deployment"])["resources"]["limits"]
    assert limits["aws.amazon.com/neuroncore"] == "2", "half a chip"
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "6,7")
    subprocess.run([host.backend["python"], export / "run.py", "bench"], check=True, capture_output=True)
    assert host.events("load")[-1] == host.events("load")[0] | {"cores": [6, 7]}


@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
def test_with_sampling_on_the_host_it_has_the_models_perplexity(tiny_llama, tmp_path, model_type):
    quality = {"tokens": 40, "reference_perplexity": 1000}
    model = write_checkpoint(tmp_path / "model", model_type=model_type)  # the stand-in computes a Llama for both
    study = study_on(neuron_host(tmp_path), model, quality=quality)
    trial, (text,) = study.trial({"sampling": "host", "batch_size": 3}), study.problem.record.quality_windows
    assert trial.outcome == "ok", trial.reason
    expected = Oracle(tiny_llama).perplexity([text[:24], text[24:]])
    assert (1 + trial.perplexity_increase) * 1000 == pytest.approx(expected, rel=1e-4)


def test_an_instance_of_another_family_is_refused(tiny_llama, tmp_path, monkeypatch):
    host = neuron_host(tmp_path)
    (product_name := tmp_path / "product_name").write_text("trn1n.32xlarge\n")
    monkeypatch.setattr(cores, "_PRODUCT_NAME", product_name)
    monkeypatch.setenv("STAND_IN_FOLDER", str(host.folder))
    monkeypatch.setenv("PATH", str(STAND_INS / "neuron" / "bin"), prepend=":")
    monkeypatch.setattr("compile_backends.neuron.backend.ask", lambda *_, **__: cores.describe())
    assert study_on(host, tiny_llama).problem.toolchain.missing == "this instance has trn1, not inf2"
    found = study_on(host, tiny_llama, device="trn1.2xlarge").problem.toolchain
    assert (found.devices, found.device_name, found.missing) == (["0", "1"], "trn1", None)


@pytest.mark.parametrize(
    "device", ["trn3", {"name": "mine", "family": "neuron", "architecture": "trn3", "memory": "9GiB"}]
)
def test_trainium3_is_refused(tiny_llama, tmp_path, device):
    with pytest.raises(InputError, match=r"compiles only for inf2, .* not for trn3"):
        study_on(neuron_host(tmp_path), tiny_llama, device=device)


def test_an_older_library_is_refused(tiny_llama, tmp_path):
    with pytest.raises(InputError, match=r"optimum-neuron 0\.3\.0 is older than 0\.4\.5; install"):
        study_on(neuron_host(tmp_path, release="0.3.0"), tiny_llama)


def test_a_study_finds_its_way_out_of_full_dma_rings(tmp_path):
    """Llama-2-7B on two cores compiles, loads, and aborts in the middle of a generation."""
    host = neuron_host(tmp_path)
    study = {
        "model": str(hollow_7b(tmp_path / "model")),
        "device": "inf2.xlarge",
        "backend": host.backend,
        "workload": {"input_tokens": 1024, "output_tokens": 1024},
        "baseline": {"dtype": "fp16", "num_cores": 2, "batch_size": 4, "NEURON_CC_FLAGS": "-O1"},
        "space": {"dtype": "fp16", "tp_degree": 2, "batch_size": [2, 4, 64], "env": {"NEURON_CC_FLAGS": "-O1"}},
        "confirmation": {"rounds": 0},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    result = json.loads(tuner("run", tmp_path / "study.yaml", "--json").stdout)
    baseline = result["baseline"]
    assert (baseline["outcome"], "dma rings" in baseline["reason"]) == ("device_oom", True)
    assert baseline["peak_bytes"] == pytest.approx(16 << 30, rel=0.01)
    assert result["best"]["config"]["batch_size"] == 2
    compiled = [(each["neuron_config"]["batch_size"], each["options"]["optlevel"]) for each in host.events("compile")]
    assert sorted(compiled) == [(2, 1), (4, 1)]
