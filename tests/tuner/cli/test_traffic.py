import json
from pathlib import Path

import jsonschema
import pytest

from search_spaces.study_file.definition import parse_definition
from tests.support.cli import tuner_in_process
from tuner.commands.starter.schema import study_schema
from tuner.traces.served import resolve_traffic

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_manual_shows_what_the_command_prints():
    shown = tuner_in_process("workload", EXAMPLES / "requests.jsonl").stdout
    assert shown in (EXAMPLES.parent / "docs/tutorial.md").read_text()


def test_a_summary_as_json(tmp_path):
    (tmp_path / "log.csv").write_text("input_tokens,output_tokens\n10,1\n30,3\n200000,5\n7,0\n")
    model = EXAMPLES / "llama-3.1-8b.json"
    summary = json.loads(tuner_in_process("workload", tmp_path / "log.csv", "--model", model, "--json").stdout)
    assert summary["input_tokens"] == {"median": 30, "p95": 200_000, "max": 200_000}
    keys = ("requests", "skipped", "too_long", "mean_rate", "peak_rate", "shared_prefix_fraction")
    assert [summary[key] for key in keys] == [3, 1, 1, None, None, 0]


def test_named_fields_in_options_and_in_a_study_file(tmp_path):
    rows = [{"start": 500 * n, "usage": {"input": 100 + n, "output": 7}, "trace_id": n // 3} for n in range(9)]
    (log := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    fields = {"time": "start", "time_unit": "ms", "input_tokens": "usage.input", "output_tokens": "usage.output"}
    fields["session"] = "trace_id"
    named = [f"--{key.replace('_', '-')}={value}" for key, value in fields.items()]
    assert "--input-tokens" in tuner_in_process("workload", log, expect=2).stderr
    assert "'ms'" in tuner_in_process("workload", log, "--time-unit", "weeks", expect=2).stderr
    assert "Times from start, in milliseconds" in tuner_in_process("workload", log, *named).stdout
    summary = json.loads(tuner_in_process("workload", log, *named, "--json").stdout)
    assert (summary["fields"], summary["mean_rate"], summary["sessions"]) == (fields, 2, 3)

    for trace in ("calls.jsonl", {"file": "calls.jsonl", **fields}):
        content = {"workload": {"trace": trace}}
        jsonschema.validate(content, study_schema())
        assert parse_definition(content).model_dump(mode="json")["workload"]["trace"] == trace
    traffic, workload = resolve_traffic(parse_definition(content).workload, tmp_path, None, 0)
    assert (traffic.rate, workload.context) == (2, 115)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"workload": {"trace": fields}}, study_schema())


def test_a_missing_trace_is_bad_input(tmp_path):
    assert "there is no trace at" in tuner_in_process("workload", tmp_path / "none.csv", expect=2).stderr
