import csv
import http.client
import io
import json
import sqlite3
import sys
import threading

import pytest

from compile_backends.base.outcome import Outcome
from search_spaces.errors import TunerError
from tests.support.cli import tuner_in_process
from tests.support.recorded import RecordedStudy
from tuner.output.report.dashboard import dashboard_server, read_only_storage

FORMULAS = ["=1+1", "+1", "-O3", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\n=1", "\r=1", "\uff1d1"]


@pytest.fixture
def study(tmp_path):
    study = RecordedStudy(tmp_path, space={"number": [-1, 2], "flags": {"--text": [None, *FORMULAS]}})
    study.add({}, 12.5, perplexity_increase=-0.01)
    for formula in FORMULAS:
        study.add({"--text": formula}, failure=(Outcome.CRASH, formula))
    study.add({"number": 2})
    study.store()
    return study


def test_csv_holds_no_formula_and_keeps_numbers(study):
    text = tuner_in_process("show", "recorded", "--csv").stdout
    first, *crashed, _ = csv.DictReader(io.StringIO(text))
    assert [first[key] for key in ("number", "config.number", "throughput")] == ["0", "-1", "12.5"]
    assert (first["perplexity_increase"], first["config.--text"]) == ("-0.01", "")
    assert [row["reason"].replace("'", "") for row in crashed] == [each.replace("\r", "\\x0d") for each in FORMULAS]
    for delimiter in ",;\t":
        cells = [cell.strip() for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert {cell for cell in cells if cell.startswith(tuple("=+-@\uff1d"))} <= {"-1", "-0.01"}


def test_the_dashboard_shows_a_study_and_cannot_change_it(study):
    def ask(method, path, body=None, **headers):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json", **headers})
        with connection.getresponse() as response:
            return response.status, json.loads(response.read())

    before = list(sqlite3.connect(study.home.database).iterdump())
    with dashboard_server(study.home, None, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        assert server.server_address[0] == "127.0.0.1"
        assert len(ask("GET", "/api/studies/1")[1]["trials"]) == len(study.trials)
        assert ask("DELETE", "/api/studies/1")[0] == 403
        assert ask("POST", f"/api/trials/{len(study.trials)}/tell", {"state": "Fail"})[0] == 403
        assert ask("GET", "/api/studies", Host="elsewhere.example")[0] == 403
        assert "another --port" in tuner_in_process("dashboard", "--port", server.server_port, expect=2).stderr
        server.shutdown()
    with pytest.raises(TunerError, match="only read"):
        read_only_storage(study.home, None).delete_study(1)
    assert list(sqlite3.connect(study.home.database).iterdump()) == before


def test_a_missing_dashboard_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna_dashboard", None)
    assert "pip install optuna-dashboard" in tuner_in_process("dashboard", expect=2).stderr
