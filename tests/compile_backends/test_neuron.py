"""The real workers on the stand-in for optimum-neuron, and the flags that reach its compiler."""

import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from compile_backends.neuron.planner import CC_FLAGS, NeuronPlanner, compiler_options
from compile_backends.neuron.runtime import flags
from compile_backends.runtime.cards import neuron as cores
from search_spaces.errors import FieldError, InputError
from search_spaces.model.source import ModelSource
from search_spaces.study_file.space_parser import parse_config, parse_space
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import ON_A_LARGE_DISK, tuner
from tests.support.estimates import planner
from tests.support.manifests import container_of, valid_manifest
from tests.support.oracle import Oracle
from tests.support.vendor_hosts import STAND_INS, BriefStudy, hollow_7b, neuron_host
from tuner.study.problem import build_steps
from tuner.workers.work import tasks_for

MIX = {"requests": [{"input_tokens": 1, "output_tokens": 9}, {"input_tokens": 21, "output_tokens": 3}]}

LIBRARY = "--auto-cast=none --model-type transformer --enable-x --tensorizer-options='--a --b=2 ' -O2 --target trn1"


def study_on(host, model, **content):
    content = {"device": "inf2.xlarge", "workload": MIX} | content
    return BriefStudy(host.folder, model=str(model), backend=host.backend, **content)


def build(study, changes=None):
    config = study.problem.record.baseline | (changes or {})
    return tasks_for(study.problem, study.home, config, study.home.log(study.problem.record.id, 0)).build(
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
    result = json.loads(tuner("run", tmp_path / "study.yaml", "--json", command=ON_A_LARGE_DISK).stdout)
    baseline = result["baseline"]
    assert (baseline["outcome"], "dma rings" in baseline["reason"]) == ("device_oom", True)
    assert baseline["peak_bytes"] == pytest.approx(16 << 30, rel=0.01)
    assert result["best"]["config"]["batch_size"] == 2
    compiled = [(each["neuron_config"]["batch_size"], each["options"]["optlevel"]) for each in host.events("compile")]
    assert sorted(compiled) == [(2, 1), (4, 1)]


def merged(config):
    return flags.as_text(flags.parse(shlex.split(LIBRARY)) | compiler_options(config))


def test_without_flags_the_librarys_text_is_unchanged():
    assert merged({"NEURON_CC_FLAGS": None, "batch_size": 2}) == LIBRARY


@pytest.mark.parametrize(
    ("config", "old", "new"),
    [
        *(({"NEURON_CC_FLAGS": text}, "-O2", "-O3") for text in ("-O3", "-O 3", "--optlevel 3", "-O1 --optlevel=3")),
        *(({name: value}, "-O2", "-O3") for name, value in (("-O3", True), ("-O", 3), ("--optlevel", 3))),
        ({"NEURON_CC_FLAGS": "-O1", "-O3": True, "--enable-y": False}, "-O2", "-O3"),
        ({"NEURON_CC_FLAGS": "--model-type=generic"}, "--model-type transformer", "--model-type=generic"),
        ({"NEURON_CC_FLAGS": "--disable-x"}, "--enable-x", "--disable-x"),
        ({"NEURON_CC_FLAGS": "--tensorizer-options '--c --d'"}, "='--a --b=2 '", " '--c --d'"),
        ({"NEURON_CC_FLAGS": "--cache_dir /x --retry_failed_compilation --new"}, "trn1", "trn1 --new"),
    ],
)
def test_the_users_options_replace_the_librarys(config, old, new):
    assert merged(config) == LIBRARY.replace(old, new)


@pytest.mark.parametrize(("logged", "lost"), [([], True), (["-O3", "-O3 -O1"], True), (["--x -O3 --y=1"], False)])
def test_a_flag_counts_as_received_only_where_every_logged_line_ends_up_with_it(logged, lost):
    assert bool(flags.not_received({"-O": ["-O3"]}, logged)) == lost


@pytest.mark.parametrize("section", [None, "env", "flags"])
def test_the_variable_is_taken_wherever_it_stands(section):
    given = {"NEURON_CC_FLAGS": "-O1"}
    given, knobs = {section: given} if section else given, planner("llama-2-7b", "inf2").knobs()
    assert parse_space(knobs, given).dimensions == {"NEURON_CC_FLAGS": ("-O1",)}
    assert parse_config(parse_space(knobs, {}), given, "baseline")["NEURON_CC_FLAGS"] == "-O1"


@pytest.mark.parametrize(
    ("model", "choice", "reason"),
    [
        ("llama-2-7b", {"NEURON_CC_FLAGS": "-O4"}, "none of -O1"),
        ("llama-2-7b", {"NEURON_CC_FLAGS": "O1"}, "'O1' is not an option"),
        ("llama-2-7b", {"NEURON_CC_FLAGS": "--x='a"}, "No closing quotation"),
        ("llama-2-7b", {"NEURON_CC_FLAGS": "--target=trn2"}, "set by the study's device"),
        ("llama-2-7b", {"--logical-nc-config": 2}, "set by the study's device"),
        ("llama-2-7b", {"NEURON_RT_VISIBLE_CORES": "0,1"}, "set by tp_degree"),
        ("llama-2-7b", {"--auto-cast-type": "fp8_e4m3"}, "needs sampling on the host"),
        ("qwen2.5-7b", {"projections": "fused"}, "not load its weights"),
        ("mixtral-8x7b", {"projections": "fused"}, "not load its weights"),
    ],
)
def test_what_cannot_work_is_refused_before_a_compile(model, choice, reason):
    backend = planner(model, "inf2")
    (found,) = backend.why_illegal(parse_space(backend.knobs(), {}).complete(choice))
    assert reason in found


def test_a_llama_inside_another_model_is_refused():
    llama = planner("llama-2-7b", "inf2")
    llava = ModelSource("llava", {"model_type": "llava", "text_config": llama.model.config})
    (reason,) = type(llama)(replace(llama.subject, model=llava)).why_model_is_unsupported()
    assert "model_type 'llava' is not one of" in reason


@pytest.mark.parametrize(
    ("space", "baseline", "conflicts"),
    [
        ({"num_cores": [2, 8]}, {"tp_degree": 2}, False),
        ({"num_cores": 2, "tp_degree": 2}, {"num_cores": 2, "tp_degree": 2}, False),
        ({"num_cores": [2, 8], "tp_degree": [2, 8]}, {}, True),
        ({}, {"num_cores": 2, "tp_degree": 8}, True),
    ],
)
def test_num_cores_against_tp_degree_is_an_error(space, baseline, conflicts):
    backend = planner("llama-2-7b", "inf2.48xlarge")
    space = parse_space(backend.knobs(), space)
    try:
        error = backend.check_study(space, parse_config(space, baseline, "baseline"))
    except FieldError as raised:
        error = raised
    assert ("older name of tp_degree" in str(error)) == conflicts


@pytest.mark.parametrize(("stored", "lossy"), [("float16", []), ("bfloat16", ["dtype"]), ("float32", ["dtype"])])
def test_fp16_needs_a_score_where_the_checkpoint_has_a_wider_range(stored, lossy):
    model = SimpleNamespace(config={"dtype": stored})
    planner = NeuronPlanner(SimpleNamespace(model=model))
    assert planner.lossy_settings({"dtype": "fp16"}) == lossy
    assert planner.lossy_settings({"dtype": "bf16", CC_FLAGS: "--auto-cast-type fp8_e4m3"}) == [CC_FLAGS]
