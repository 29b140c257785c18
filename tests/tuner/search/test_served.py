"""Studies of traffic, on a server whose reports are made up. tests/tuner/measure/traffic measures real ones."""

import json

import pytest
import yaml

from compile_backends.harness import Report
from search_spaces.errors import InputError
from search_spaces.study_file.definition import Budget
from storage.home import Home
from tests.support.cli import show, tuner_in_process
from tests.support.search import Scripted
from tuner.output.report.charts import charts
from tuner.output.report.page import report_html

STUDY = {
    "backend": {"name": "server", "serve": ["sh", "{port}", "{slots}"]},
    "space": {"slots": [1, 2, 4]},
    "workload": {"input_tokens": 20, "output_tokens": 10, "rate": "300/min"},
    "device": {"name": "cpu", "price": "0.90/h"},
    "limits": {"time_to_first_token": "2s"},
    "confirmation": {"rounds": 2},
    "sampler": "grid",
}
NAME = "server-cpu"


def serve(config, request):
    capacity = config["slots"] * (0.5 if request.confirm else 0.55)
    figures = {"attainment": 0.95, "time_to_first_token": 1.9, "time_per_output_token": 0.1}
    loads = [{"rate": capacity, "requests": 40, **figures}]
    return Report(10 * capacity, capacity=capacity, attainment_low=0.9, attainment_high=0.99, loads=loads, **figures)


def test_without_timings_the_confirmed_capacity_gives_the_replicas_and_the_cost(tmp_path):
    result = Scripted(serve).drive(**STUDY)
    shown = show(NAME)
    assert (shown["best"]["capacity"], shown["trials"][2]["capacity"]) == (2, 2.2)
    sizing = {"rate": 5, "replicas": 3, "devices": 3, "cost_per_hour": 2.7, "cost_per_million_tokens": 15}
    assert {key: shown["sizing"][key] for key in sizing} == pytest.approx(sizing)
    said = tuner_in_process("show", NAME).stdout
    assert "5 requests a second need 3 replicas on 3 × cpu" in said
    assert "2.70 an hour, 1,971 a month; 15 a million tokens" in said
    assert "holds for steady traffic only" in said
    assert "3 replicas of trial 2 can serve 5 requests a second" in report_html(result, Home.find())
    assert charts(result)[0].title == "First token against load"
    tuner_in_process("export", NAME, "--out", tmp_path / "out")
    assert next(yaml.safe_load_all((tmp_path / "out/kubernetes.yaml").read_text()))["spec"]["replicas"] == 3


def test_where_no_load_keeps_the_limits_it_names_the_limit_and_the_nearest_miss():
    Scripted(lambda config, _: Report(time_to_first_token=2 + 4 / config["slots"], attainment=0)).drive(**STUDY)
    assert (show(NAME)["best"], show(NAME)["sizing"]) == (None, None)
    missed = [line for line in tuner_in_process("show", NAME).stdout.splitlines() if line.startswith("Missed")]
    assert len(missed) == 1
    assert "time_to_first_token. The closest, trial 2, was 50% over: no load keeps the limits" in missed[0]


def test_a_study_keeps_its_sample_and_shows_no_prompt(tmp_path):
    request = {"prompt": "the combination is 4711", "max_tokens": 10}
    (trace := tmp_path / "trace.jsonl").write_text(f"{json.dumps(request)}\n" * 5)
    sent = []
    scripted = Scripted(lambda config, request: sent.append(request.arrivals) or serve(config, request))
    scripted.drive(**STUDY | {"workload": {"trace": str(trace), "rate": "1/s"}, "budget": {"trials": 1}})
    trace.unlink()
    result = scripted.drive(NAME, budget=Budget(trials=3))
    assert len(result.trials) == 3
    assert {arrival.text for arrivals in sent for arrival in arrivals} == {request["prompt"]}
    tuner_in_process("export", NAME, "--out", tmp_path / "out")
    exported = [path.read_text(errors="replace") for path in (tmp_path / "out").rglob("*") if path.is_file()]
    for text in (json.dumps(show(NAME)), report_html(result, Home.find()), *exported):
        assert "combination is" not in text


def test_a_backend_without_a_server_refuses_traffic():
    with pytest.raises(InputError, match="the command backend has none"):
        Scripted(serve).drive(**STUDY | {"backend": {"name": "command", "run": ["echo", "{slots}"]}})


def test_a_study_that_is_not_served_has_no_sizing():
    result = Scripted(lambda *_: Report(1.0)).drive(backend={"name": "command", "run": ["echo"]})
    assert result.as_json()["sizing"] is None
