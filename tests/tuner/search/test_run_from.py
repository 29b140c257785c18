"""`run --from` through the launch, the database and the loop."""

import json

import pytest

from compile_backends.harness import Report
from search_spaces.study_file.definition import Budget
from tests.support.cli import show, tuner_in_process
from tests.support.search import Scripted
from tuner import api
from tuner.search.launch import starting


def test_a_study_reports_its_own_figures_and_outlives_its_source(tiny_llama, tmp_path):
    study = {"model": str(tiny_llama), "space": {"batch_size": [1, 2, 3, 4, 5, 6]}, "confirmation": {"rounds": 0}}
    Scripted(lambda config, _: Report(throughput=900.0 - abs(config["batch_size"] - 3))).drive(
        model=study["model"], space=study["space"]
    )
    (old,) = (each["name"] for each in api.list_studies()["studies"])
    (file := tmp_path / "new.json").write_text(json.dumps(study | {"name": "new", "workload": {"input_tokens": 9}}))
    assert f"starts from the study {old}, which has another workload" in str(
        tuner_in_process("run", file, "--from", old, "--dry-run")
    )
    with starting(file, {}, from_study=old):
        api.delete(old)
    Scripted(lambda config, _: Report(throughput=float(config["batch_size"]))).drive("new", budget=Budget(trials=2))
    shown = show("new")
    assert [trial["throughput"] for trial in shown["trials"]] == [1, 3]
    assert (shown["origin"]["name"], shown["origin"]["differences"]) == (old, ["workload"])
    assert "its memory calibration is used" in shown["origin"]["notes"]


def test_an_unknown_source_is_refused_before_the_study_takes_its_name(tiny_llama):
    with pytest.raises(api.InputError, match="there is no study 'gone'"):
        api.run({"model": str(tiny_llama)}, from_study="gone")
    assert api.list_studies() == {"studies": []}


def test_a_served_study_guides_one_with_another_rate_and_limit():
    def serve(config, _):
        capacity = 5 - abs(config["slots"] - 4)
        return Report(10.0 * capacity, capacity=capacity, attainment=1, time_to_first_token=1.9)

    study = {"backend": {"name": "server", "serve": ["sh", "{port}", "{slots}"]}, "space": {"slots": [1, 2, 4, 6]}}
    old = Scripted(serve).drive(**study, workload={"rate": "5/s"}, limits={"time_to_first_token": "2s"})
    changed = {"name": "new", "workload": {"rate": "9/s"}, "limits": {"time_to_first_token": "1s"}}
    with starting(None, study | changed | {"confirmation": {"rounds": 0}}, from_study=old.record.name):
        pass
    new = Scripted(serve).drive("new", budget=Budget(trials=2))
    assert new.record.origin.differences == []
    assert new.trials[1].config["slots"] == 4  # its old latency was that of a higher load
