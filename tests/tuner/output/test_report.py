import base64
import hashlib
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from compile_backends.base.outcome import Outcome
from search_spaces.units import MIB
from storage.records import Confirmation, Gain
from tests.support.cli import tuner_in_process
from tests.support.facts import measurement
from tests.support.recorded import RecordedStudy
from tuner.output.report.charts import charts, pareto_front
from tuner.output.report.knobs import effects
from tuner.output.report.page import report_html
from tuner.output.report.verdict import phases

MARKUP = '</script><!--<script><img src=x onerror="alert(1)">{{ 7*7 }}'


class Page(HTMLParser):
    def __init__(self, result, home):
        super().__init__()
        self.source, self.tags, self.texts = report_html(result, home), [], []
        self.feed(self.source)
        self.text = " ".join(" ".join(text for tag, _, text in self.texts if tag not in ("script", "style")).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.tags and text.strip():
            self.texts.append((*self.tags[-1], text))

    def within(self, name, **attributes):
        return [text for tag, has, text in self.texts if tag == name and attributes.items() <= has.items()]


@pytest.fixture
def study(tmp_path):
    return RecordedStudy(
        tmp_path, space={"tile": [1, 2, 4, 8, 16, 32], "mode": ["a", "b"]}, limits={"memory": "100MiB"}
    )


def test_a_finished_study(study):
    for tile, speed, peak in [(1, 10, 20), (2, 30, 40), (4, 25, 50), (8, 40, 90), (16, 60, 120)]:
        study.add({"tile": tile}, speed, peak_bytes=peak * MIB, predicted_bytes=peak * MIB * 11 // 10)
    log = "".join(f"line {n}\n" for n in range(500)).replace("line 250\n", "out of memory at step 3\n")
    for mode in "ab":
        study.add(
            {"tile": 32, "mode": mode}, failure=(Outcome.DEVICE_OOM, "out of memory at step 3", "shrink"), log=log
        )
    page = Page(study.result(), study.home)

    assert page.within("h1") == ["Trial 3 runs at 4.00× the speed of the baseline"]
    assert "tile 1 → 8" in page.text
    assert "The median error is 10.0%" in page.text
    assert "device_oom 2 trials" in page.text
    assert "No trial that worked has tile=32 " in page.text
    assert page.within("span", **{"class": "evidence"}) == ["out of memory at step 3"]
    assert "line 249" in page.text
    assert "line 499" not in page.text
    assert [trial["number"] for trial in json.loads(page.within("script", id="data")[0])["trials"]] == [*range(7)]

    memory, progress, _ = (chart.figure["data"] for chart in charts(study.result()))
    assert [trace["x"] for trace in memory if trace.get("line", {}).get("dash")] == [[100, 100]]
    (records,) = (trace for trace in progress if trace["mode"] == "lines")
    assert (records["x"], records["y"]) == ([2, 4, 8, 10], [10, 30, 40, 40])  # never the trial over the limit


def test_the_front_goes_past_its_own_limit_only(tmp_path):
    study = RecordedStudy(tmp_path, space={"n": [1, 2]}, limits={"memory": "100B", "time_to_first_token": "1s"})
    for speed, peak, wait in [
        (10, 50, 1),
        (9, 50, 1),
        (20, 60, 1),
        (20, 70, 1),
        (90, 80, 5),
        (30, 150, 1),
        (99, 200, 5),
    ]:
        study.add({}, speed, peak_bytes=peak, time_to_first_token=wait)
    assert [trial.number for trial in pareto_front(study.trials, "memory")] == [0, 2, 5]


def test_the_confirmed_winner_is_shown_and_not_the_luckiest(study):
    for tile, speed in [(1, 10), (2, 50), (4, 45)]:
        study.add({"tile": tile}, speed)
    gain = Gain(ratio=4.2, low=4, high=4.4, rounds=3)
    study.facts[2] = study.facts[2].with_measurement(measurement(purpose="comparing", throughput=42))
    confirmation = Confirmation(
        trials=3, winner=2, throughput=42, gain=gain, notes=["trial 1 did not hold up"], runs=[(2, 1)]
    )
    study.record = study.record.updated(confirmation=confirmation)
    text = Page(study.result(), study.home).text
    for words in ("Trial 2 runs at 4.20×", "42.0 units/s", "95% interval 4.00 to 4.40", "trial 1 did not hold up"):
        assert words in text


CRASH, RUNNING = {"failure": (Outcome.CRASH, "it died")}, {}
WORKED = {"throughput": 5, "peak_bytes": MIB}


@pytest.mark.parametrize(
    ("state", "trials", "headline"),
    [
        ("running", [], "No trial has ended yet"),
        ("interrupted", [RUNNING], "No trial has ended yet"),
        ("running", [CRASH, RUNNING], "No config has met the limits yet"),
        ("finished", [CRASH, CRASH], "No config could be measured"),
        ("finished", [{"throughput": 5, "peak_bytes": 200 * MIB}], "No config met the limits"),
        ("finished", [WORKED, WORKED], "Nothing beat the baseline"),
        ("running", [CRASH, WORKED], "So far, trial 1 meets the limits, which the baseline does not"),
        ("finished", [{"purpose": "compile"}, CRASH], "1 of 2 configs compiled, and none was run"),
    ],
)
def test_every_state_has_its_headline(study, state, trials, headline):
    study.record = study.record.updated(compile_only="compiled" in headline)
    for number, fields in enumerate(trials):
        study.add({"tile": 2**number}, **fields)
    assert Page(study.result(state), study.home).within("h1") == [headline]


def test_users_text_stays_text_and_nothing_is_loaded(tmp_path):
    study = RecordedStudy(tmp_path, space={"<b>knob": ["a", MARKUP], "flags": {"--<i>": [None, MARKUP]}})
    study.add({}, 1, host=MARKUP)
    study.add({"<b>knob": MARKUP}, 2)
    study.add({"--<i>": MARKUP}, failure=(Outcome.CRASH, MARKUP, MARKUP), log=f"\x1b[31m{MARKUP}\n")
    page = Page(study.result(), study.home)
    assert MARKUP in page.within("span", **{"class": "evidence"})
    assert MARKUP in json.loads(page.within("script", id="data")[0])["trials"][1]["config"]
    assert not [tag for tag, has in page.tags if tag == "img" or "src" in has or has.get("href", "data:,") != "data:,"]
    (policy,) = (has["content"] for _, has in page.tags if has.get("http-equiv") == "Content-Security-Policy")
    scripts = [text for tag, has, text in page.texts if tag == "script" and not has]
    assert len(scripts) == 3
    assert all(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() in policy for script in scripts)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@db/studies",
        "postgresql+psycopg://me:a%40b/hunter2@db:5432/studies",
        "postgresql://db/studies?user=me&password=hunter2",
    ],
)
def test_a_password_never_reaches_the_page(tmp_path, url):
    study = RecordedStudy(tmp_path, space={"env": {"STORE": ["some", "none"]}})
    study.record = study.record.updated(failure=f"cannot reach {url}")
    study.add({"STORE": url}, 1)
    study.add({"STORE": "none"}, failure=(Outcome.CRASH, f"lost {url}"), log=f"{'x' * 275}{url}\n")
    page = Page(study.result("failed"), study.home)
    assert "cannot reach postgresql" in page.text
    assert "hunt" not in page.source.partition("<script>")[0]


def test_the_limit_leaves_room_for_the_server(study):
    study.record = study.record.updated(serving_bytes=30 * MIB)
    study.add({}, 1, peak_bytes=60 * MIB)
    text = Page(study.result(), study.home).text
    assert "limit 70 MiB" in text
    assert "100 MiB, less 30 MiB for the server" in text


def test_the_phases_add_up(study):
    study.add({}, 1, compile_seconds=10, compile_cached=False, quality_seconds=3)
    study.add({}, failure=(Outcome.TIMEOUT, ""), run_seconds=20, compile_seconds=0, compile_cached=True)
    assert [phase.seconds for phase in phases(study.result(seconds=60))] == [10, 3, 2, 20, 25]
    assert [phase.seconds for phase in phases(study.result(seconds=30))] == [10, 3, 2, 20]


def test_the_command_replaces_only_a_report(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study.store()
    for _ in range(2):
        tuner_in_process("report", "recorded")
    assert "No trial has ended yet" in Path("recorded.html").read_text()
    assert "is not a report" in tuner_in_process("report", "recorded", "--out", "study.yaml", expect=2).stderr
    assert "name: recorded" in Path("study.yaml").read_text()
    assert "Is a directory" in tuner_in_process("report", "recorded", "--out", ".", expect=2).stderr


def random_settings(generator, runs):
    return {f"k{n}": generator.choice([1, 2] if n % 3 else [1, 2, 4, 8], runs).tolist() for n in range(8)}


def test_it_finds_the_knobs_that_matter_and_by_how_much():
    generator = np.random.default_rng(0)
    settings = random_settings(generator, 24)
    settings["rider"] = [value if n % 6 else 1 for n, value in enumerate(settings["k0"])]  # mostly moves with k0
    settings["twin"] = ["on" if value == 2 else "off" for value in settings["k1"]]
    speeds = np.array(settings["k0"]) ** 0.5 / settings["k1"] * generator.lognormal(0, 0.03, 24)
    found = {name: effect for name, effect in effects(settings, speeds).items() if effect.is_clear}
    assert {name: (effect.worst, effect.best) for name, effect in found.items()} == {"k0": ("1", "8"), "k1": ("2", "1")}
    assert [found["k0"].ratio, found["k1"].ratio] == pytest.approx([8**0.5, 2], rel=0.07)
    assert found["k1"].twins == ["twin"]


def test_noise_is_seldom_called_clear():
    generator = np.random.default_rng(0)
    studies = [effects(random_settings(generator, 16), generator.lognormal(0, 0.1, 16)) for _ in range(60)]
    assert sum(any(effect.is_clear for effect in found.values()) for found in studies) <= 3


@pytest.mark.parametrize("settings", [{}, {"a": [1, 1, 1]}, {"a": [None, 0, "x"]}, {"a": [-1, 0, 0.5]}])
def test_equal_speeds_show_nothing(settings):
    assert effects(settings, [5, 5, 5]) == {}
