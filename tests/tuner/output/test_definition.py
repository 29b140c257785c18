import json
from importlib import metadata

import pytest

from storage.database import Database
from storage.home import Home
from tests.support.cli import tuner_in_process
from tests.support.recorded import RecordedStudy
from tuner.study.new_study import define_study

SERVER = {"name": "server", "serve": ["echo", "{port}", "two\nlines: é\xa0#"]}
VALUES = ["1.10", "on", "null", "", "2e-05 ", 1.5, None, True, "010", "a: b", "~"]


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(
    "content",
    [
        {"space": {"x": VALUES, "y": {"low": 1, "high": 8, "log": True}}, "rules": ["y < 8"], "baseline": {"y": 2}},
        {"limits": {"memory": "1.5GB", "perplexity_increase": "5%", "output_difference": None}, "sampler": "tpe"},
        {"device": {"name": "mine", "memory": "16GiB", "price": "$2/h"}, "sampler": {"name": "tpe", "seed": 1}},
        {"backend": SERVER, "workload": {"trace": "trace.jsonl"}, "limits": {"time_to_first_token": "10us"}},
        {"backend": SERVER, "workload": {"requests": [{}, {"input_tokens": 9, "weight": 3}], "rate": "7/min"}},
        {"workload": {"output_tokens": 5, "max_context": 512}, "confirmation": {"rounds": 0}, "budget": {"time": "1h"}},
    ],
)
def test_the_definition_defines_the_same_study(tmp_path, content, form):
    rows = [{"timestamp": n, "input_tokens": 10 + n, "output_tokens": 5} for n in range(90)]
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (study := RecordedStudy(tmp_path, **content)).store()
    again = redefined(tmp_path, "recorded", *form)
    assert again.definition.model_copy(update={"name": "recorded"}) == study.record.definition
    for field in ("space", "baseline", "stated_limits", "memory_limit"):
        assert getattr(again, field) == getattr(study.record, field)
    assert (again.traffic and again.traffic.arrivals) == (study.record.traffic and study.record.traffic.arrivals)


def test_numbers_with_an_exponent_stay_numbers_and_text_stays_text(tmp_path):
    (file := tmp_path / "first.yaml").write_text(
        "{name: first, backend: {name: command, run: [echo, '{x}']}, space: {x: [1e-05, '2e-05', 1.5e+20, 1.0e-05]}}"
    )
    database = Database(Home.find())
    database.create(define_study(file, {}, database, compile_only=False, screening=True))
    assert redefined(tmp_path, "first").space == {"x": [1e-05, "2e-05", 1.5e20, "1.0e-05"]}


def redefined(folder, name, *form):
    (file := folder / "again.yaml").write_text(tuner_in_process("show", name, "--definition", *form).stdout)
    return define_study(file, {"name": "again"}, Database(Home.find()), compile_only=False, screening=True)


def test_the_version():
    assert tuner_in_process("--version").stdout == f"tuner {metadata.version('tuner')}\n"
