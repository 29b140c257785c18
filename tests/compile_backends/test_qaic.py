"""The real workers, on the stand-in for QEfficient."""

import json
import shlex

import pytest
from tokenizers import Tokenizer

from compile_backends.runtime.cards.qaic import parse_socs
from search_spaces.errors import InputError
from search_spaces.study_file.space_parser import parse_space
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import ON_A_LARGE_DISK, tuner
from tests.support.estimates import planner
from tests.support.manifests import container_of, valid_manifest
from tests.support.oracle import Oracle
from tests.support.vendor_hosts import BriefStudy, hollow_7b, qaic_host
from tuner.study.problem import build_steps

REPOSITORY = "https://github.com/quic/efficient-transformers"
MIX = {"requests": [{"input_tokens": 1, "output_tokens": 9}, {"input_tokens": 21, "output_tokens": 3}]}


@pytest.fixture(scope="module")
def unscored(tmp_path_factory):
    """The model has no tokenizer, and every token is an end-of-text token."""
    return write_checkpoint(tmp_path_factory.mktemp("model"), tokenizer=False, eos_token_id=list(range(259)))


def study_on(host, model, **content):
    content = {"device": "ai100-standard", "workload": MIX} | content
    return BriefStudy(host.folder, model=str(model), backend=host.backend, **content)


def test_knobs_become_flags_and_one_export_serves_all_compiles(unscored, tmp_path):
    host = qaic_host(tmp_path, socs=[{}, {}], hardware="ai200")
    study = study_on(host, unscored, device="dl2q.24xlarge", limits={"perplexity_increase": None})
    changes = {"dtype": "mx6", "kv_dtype": "int8", "tp_degree": 2, "batch_size": 3, "prefill_chunk": 8, "num_cores": 8}
    changes |= {"mos": 2, "ols": 4, "depth_first": True, "-multicast-weights": True, "-mdts-mos": 1, "-left-out": None}
    assert [study.trial().outcome, study.trial(changes).outcome] == ["ok", "ok"]
    default, tuned = host.events("compile")
    assert default["flags"] == ["-aic-hw-version=ai100", "-aic-num-cores=14"]
    expected = "-aic-num-cores=8 -mxfp6-matmul -aic-enable-depth-first -mos=2 -ols=4 -mdts-mos=1 -multicast-weights"
    assert tuned["flags"][1:] == expected.split()
    assert tuned["shapes"].items() >= {"chunk": 8, "context": 24, "batch": 3, "devices": 2, "int8_cache": True}.items()
    assert len(host.events("export")) == 1

    refused = study.trial({"-no-such-flag": True})
    assert (refused.outcome, "-no-such-flag" in refused.reason) == ("unsupported", True)

    (tmp_path / "python").unlink()  # exporting needs no SDK
    export = study.deploy(study.trials[1], tmp_path / "export")
    assert all((export / name).exists() for name in ("qpc/programqpc.bin", "specializations.json", "model/config.json"))
    serve = next(line for line in (export / "README.md").read_text().splitlines() if "vllm serve" in line)
    assert "VLLM_QAIC_QPC_PATH=qpc" in serve
    assert container_of(valid_manifest(export)["Deployment"])["resources"]["limits"]["qualcomm.com/qaic"] == "2"
    assert (export / "Dockerfile").read_text().startswith("FROM ghcr.io/quic/cloud_ai_inference_vllm:1.22.0.0\n")
    assert "--max-model-len 24 --max-num-seqs 3 --quantization mxfp6 --kv-cache-dtype mxint8" in serve
    plugin = json.loads(shlex.split(serve)[-3])
    assert plugin == {"device_group": [0, 1], "override_qaic_config": {"num_cores": 8, "prefill_seq_len": 8}}


def test_throughput_sums_over_the_batch_and_goes_past_the_end_of_the_text(unscored, tmp_path):
    study = study_on(qaic_host(tmp_path), unscored, workload={"input_tokens": 1, "output_tokens": 40})
    trial = study.trial({"batch_size": 4})
    assert trial.outcome == "ok", trial.reason
    seconds = trial.time_to_first_token + 39 * trial.time_per_output_token  # the slower round, or a little more
    assert trial.throughput * seconds > 4 * 40 / 2, "a rate for each sequence would give a quarter"


def test_another_sdk_compiles_anew_and_another_host_does_not(unscored, tmp_path):
    def entries(name, **host):
        study = study_on(qaic_host(tmp_path / name, **host), unscored)
        return list(build_steps(study.problem, study.problem.record.baseline))

    graph, program = entries("card")
    assert entries("plain", socs=[]) == [graph, program]
    assert [entry in (graph, program) for entry in entries("newer", build="8.0")] == [True, False]


def test_a_build_that_lacks_what_its_version_promises_is_refused(unscored, tmp_path):
    with pytest.raises(InputError, match=r"lacks layerwise and is_retained_state_name.* release/v1\.22\.0"):
        study_on(qaic_host(tmp_path, release="1.22.0.dev0", for_transformers_4=True), unscored)


@pytest.mark.parametrize(
    ("release", "origin", "ending"),
    [
        ("1.22.8.0", {}, "@release/v1.22.8.0"),
        ("1.23.0.dev0", {"url": REPOSITORY, "vcs_info": {"vcs": "git", "commit_id": "ebf55e8"}}, "@ebf55e8"),
        ("1.23.0.dev0", {"url": "file:///checkout", "dir_info": {}}, ""),
    ],
)
def test_the_export_requires_a_revision_that_exists(unscored, tmp_path, release, origin, ending):
    host = qaic_host(tmp_path, release=release)
    (host.folder / "QEfficient-0.dist-info/direct_url.json").write_text(json.dumps(origin))
    study = study_on(host, unscored)
    export = study.deploy(study.trial(), tmp_path / "export")
    assert (export / "requirements.txt").read_text() == f"QEfficient @ git+{REPOSITORY}{ending}\n"
    assert ("commit was not recorded" in (export / "README.md").read_text()) == (not ending)


def test_it_runs_on_ready_socs_of_one_board_under_the_drivers_ids(unscored, tmp_path, monkeypatch):
    monkeypatch.setenv("QAIC_VISIBLE_DEVICES", "1,2,3,4")
    socs = [{}, {"status": "Error"}, {"board": "A"}, {"board": "B", "free": 0}, {"board": "A"}]
    study = study_on(host := qaic_host(tmp_path, socs), unscored, device="dl2q.24xlarge")
    trial = study.trial({"tp_degree": 2})
    assert [(load["qids"], load["visible"]) for load in host.events("load")] == [([2, 4], None)]
    assert trial.peak_bytes == pytest.approx((1.78 + 0.24) * 2**30, rel=0.01)


def test_a_soc_that_another_program_holds_is_busy(unscored, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.search.trial._SUBMISSIONS", 1)
    assert study_on(qaic_host(tmp_path, [{"active": 1}]), unscored).trial().outcome == "device_busy"


@pytest.mark.parametrize(
    ("socs", "device", "cause"),
    [
        ([], "ai100-standard", "lists none"),
        ([{"status": "Error"}], "ai100-standard", "group qaic"),
        ([{}], "ai100-pro", "have 14 cores, not 16"),
    ],
)
def test_a_missing_device_is_explained(unscored, tmp_path, socs, device, cause):
    assert cause in study_on(qaic_host(tmp_path, socs), unscored, device=device).problem.toolchain.missing


def test_sizes_are_read_with_their_unit():
    (soc,) = parse_socs("LRT QC_IMAGE_VERSION: x\nQID 3\n  Dram Total:8116 MB\n  Dram Free:1024 KB\n  PCI Address:0:b3")
    assert (soc.qid, soc.used_bytes, soc.fields["PCI Address"]) == (3, 8115 << 20, "0:b3")


def test_perplexity_is_the_programs_own(tiny_llama, tmp_path):
    study = study_on(qaic_host(tmp_path), tiny_llama, quality={"tokens": 40, "reference_perplexity": 1000})
    (text,) = study.problem.record.quality_windows
    expected = Oracle(tiny_llama).perplexity([text[:24], text[24:]])
    whole, rounded = (study.trial({"dtype": dtype, "prefill_chunk": 5}) for dtype in ("fp16", "mx6"))
    assert (1 + whole.perplexity_increase) * 1000 == pytest.approx(expected, rel=1e-4)
    assert (1 + rounded.perplexity_increase) * 1000 != pytest.approx(expected, rel=1e-3)


def test_its_replies_are_the_models_own_and_a_rounded_format_diverges(tiny_llama, tmp_path):
    content = {"workload": {"input_tokens": 60, "output_tokens": 14}, "limits": {"perplexity_increase": None}}
    study = study_on(qaic_host(tmp_path), tiny_llama, **content, quality={"tokens": 4, "reference_perplexity": 1000})
    whole, rounded = (study.trial({"dtype": dtype, "batch_size": 2}) for dtype in ("fp16", "mx6"))
    tokenizer, oracle = Tokenizer.from_file(str(tiny_llama / "tokenizer.json")), Oracle(tiny_llama)
    questions = study.problem.record.questions
    assert questions
    for question, answer in zip(questions, whole.measurement.exam.answers, strict=True):
        prompt = tokenizer.encode(json.loads(question.forms[0])["prompt"]).ids
        assert list(map(int, answer.tokens[:4])) == oracle.greedy(prompt, len(answer.tokens[:4]))
    assert (whole.divergence, rounded.divergence > 1e-6) == (pytest.approx(0, abs=1e-9), True)


def test_a_config_alone_cannot_be_compiled(unscored, tmp_path):
    study = study_on(qaic_host(tmp_path), unscored / "config.json")
    with pytest.raises(InputError, match="needs them to compile"):
        study.trial()


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ({"-aic-num-cores": 16}, "set by num_cores"),
        ({"-mxfp6-matmul": True}, "set by dtype"),
        ({"QAIC_VISIBLE_DEVICES": "0"}, "set by tp_degree"),
        ({"prefill_chunk": 256}, "above the context"),
    ],
)
def test_what_cannot_work_is_refused_before_a_compile(choice, reason):
    backend = planner("llama-2-7b", "ai100-standard")
    (found,) = backend.why_illegal(parse_space(backend.knobs(), {}).complete(choice))
    assert reason in found


def test_a_study_finds_its_way_out_of_a_failed_activation(tmp_path):
    """Amber in fp16 compiles, and does not fit a Standard card."""
    study = {
        "model": str(hollow_7b(tmp_path / "model")),
        "device": "ai100-standard",
        "backend": qaic_host(tmp_path).backend,
        "workload": {"input_tokens": 256, "output_tokens": 64, "max_context": 2048},
        "baseline": {"dtype": "fp16", "prefill_chunk": 256},
        "space": {"dtype": ["fp16", "mx6"], "prefill_chunk": 256, "num_cores": [14, 16]},
        "quality": {"tokens": 16, "reference_perplexity": 32000},  # all logits are equal
        "confirmation": {"rounds": 0},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    result = json.loads(tuner("run", tmp_path / "study.yaml", "--json", command=ON_A_LARGE_DISK).stdout)
    baseline, best = result["baseline"], result["best"]
    assert (baseline["outcome"], "Memory resource exhausted" in baseline["reason"]) == ("device_oom", True)
    assert (best["config"]["dtype"], best["config"]["num_cores"]) == ("mx6", 14)
    assert best["peak_bytes"] == pytest.approx(8_457_851 << 10, rel=0.01)
    assert best["perplexity_increase"] == pytest.approx(0, abs=1e-6)
