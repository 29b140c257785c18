import pytest
from hypothesis import given
from hypothesis import strategies as st

from compile_backends.base.command import Command
from search_spaces.errors import TunerError
from search_spaces.privacy.masking import mask
from storage.database import Database
from storage.home import Home
from tests.support.stored import RECORD, add
from tuner.study.judged import JudgedTrial
from tuner.workers.supervisor import BoundedLog, supervise

TOKEN = "0f1e2d3c4b5a69788796a5b4"


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    monkeypatch.setenv("PGPASSWORD", "x9q")
    monkeypatch.setenv("SOME_DATABASE", "postgres://u:p%40ssw0rd@h/d?sslpassword=second-one")
    monkeypatch.setenv("MAX_TOKENS", "sixteen")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"auth{TOKEN}.", "auth***."),
        ("{'PGPASSWORD': 'x9q'} x9q", "{'PGPASSWORD': '***'} x9q"),
        ("refused p@ssw0rd and second-one", "refused *** and ***"),
        ("https://me:a@b@host/x", "https://me:***@host/x"),
        ("postgres://me:a/b@host?password=c&x=1", "postgres://me:***@host?password=***&x=1"),
        ("host=h password=abc", "host=h password=***"),
        ("+ export MY_API_KEY=abcdefghij0123456789", "+ export MY_API_KEY=***"),
        ("Authorization: Bearer abcdefghij0123456789", "Authorization: Bearer ***"),
        ("hf_" + "aB1" * 11, "***"),
    ],
)
def test_secrets_are_masked(text, masked):
    assert mask(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        '{"throughput": 12.5, "time_to_first_token": 0.123456789012345678}',
        "TIME_PER_TOKEN=12.345678901234567ms MAX_TOKENS=sixteen EOS_TOKEN=</s>",
        "http://host:8080/a@b https://u:$PASSWORD@h",
    ],
)
def test_other_text_is_left(text):
    assert mask(text) == text


def test_a_child_that_prints_its_environment(tmp_path):
    ended = supervise(Command(["sh", "-c", "env", TOKEN]), log := tmp_path / "new" / "log", 60, 1 << 30)
    for text in (ended.output, log.read_text()):
        assert "RAY_AUTH_TOKEN=***" in text
        assert [secret for secret in (TOKEN, "=x9q", "ssw0rd", "second-one") if secret in text] == []


def test_no_part_of_a_secret_survives_being_split_or_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.workers.supervisor._KEPT_BYTES", 100)

    @given(st.integers(1, 300), st.integers(0, 40), st.integers(1, 20), st.sampled_from(["\n", " "]))
    def check(chunk, indent, lines, separator):
        data = f"{' ' * indent}{TOKEN}{separator}".encode() * lines
        (path := tmp_path / "log").unlink(missing_ok=True)
        with BoundedLog(path, "") as log:
            for start in range(0, len(data), chunk):
                log.write(data[start : start + chunk])
        assert path.read_text() == f"\n{log.text()}"
        assert [word for word in log.text().split() if word in TOKEN and not word.isdigit()] == []

    check()


def test_a_log_that_cannot_be_written_costs_no_result(tmp_path):
    (tmp_path / "file").touch()
    assert supervise(Command(["echo", "done"]), tmp_path / "file" / "log", 60, 1 << 30).output == "done\n"


def test_records_and_messages_hold_none():
    with (study := Database(Home.find()).create(RECORD)).lease:
        add(study, reason=TOKEN, failure=("crash", TOKEN, TOKEN))
        study.update(failure=TOKEN)
    (trial,) = map(JudgedTrial.as_last_judged, study.trials())
    assert {
        trial.reason,
        trial.measurement.failure.evidence,
        trial.advice,
        study.record.failure,
        str(TunerError(TOKEN)),
    } == {"***"}
