import json
import os
import shutil
import subprocess

import pytest

from compile_backends.command.metrics import read_figures
from search_spaces.errors import InputError
from tests.support.one_trial import LocalStudy
from tuner.study.preflight import check_unchanged
from tuner.study.screen import Screen

AWKWARD = 'it\'s "a b"; $(touch x) {threads}'
BACKEND = {
    "name": "command",
    "compile": ["sh", "build.sh", "{Tile}", "{artifact}"],
    "run": ["sh", "bench.sh", "{artifact}", "{threads}"],
    "files": ["bench.sh"],
}
SPACE = {"Tile": [4, 8], "threads": [1, 2], "env": {"BONUS": [100, 200]}}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "study").mkdir()
    (folder / "build.sh").write_text('printf %s "$1" > "$2/tile"')
    (folder / "bench.sh").write_text('echo "{\\"throughput\\": $(( $(cat "$1/tile") * $2 + BONUS ))}"')
    return folder


def printing(folder, lines, **content):
    """A study whose knob is what its run prints."""
    return LocalStudy(folder, backend={"name": "command", "run": ["echo", "{line}"]}, space={"line": lines}, **content)


def test_only_what_the_compile_is_given_builds_again(folder):
    study = LocalStudy(folder, backend=BACKEND, space=SPACE)
    trials = [study.trial(changes) for changes in ({}, {"threads": 2}, {"Tile": 8}, {"BONUS": 200})]
    assert trials[0].config == {"Tile": 4, "threads": 1, "BONUS": 100}
    assert [trial.throughput for trial in trials] == [104, 108, 108, 204]
    assert [trial.build.cached for trial in trials] == [False, True, False, False]


def test_a_changed_script_builds_again_and_a_changed_file_ends_the_study(folder):
    (study := LocalStudy(folder, backend=BACKEND, space=SPACE)).trial()
    (folder / "build.sh").write_text('printf 1 > "$2/tile"')
    assert study.trial().throughput == 101
    assert study.trial({"Tile": 8}).reason == "it built the same binary as trial 1"
    (folder / "bench.sh").write_text("true")
    with pytest.raises(InputError, match=r"bench\.sh was"):
        check_unchanged(study.problem)
    assert "bench.sh has changed" in study.trial({"Tile": 16}).reason


@pytest.mark.parametrize("script", ["bench.sh", "build.sh"])
def test_a_script_that_was_edited_after_the_study_is_not_exported(folder, tmp_path, script):
    trial = (study := LocalStudy(folder, backend=BACKEND, space=SPACE)).trial()
    (folder / script).write_text("true")
    with pytest.raises(InputError, match=f"{script} changed after"):
        study.deploy(trial, tmp_path / "export")


@pytest.fixture
def install_compiler(tmp_path, monkeypatch):
    (programs := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")

    def install(speed):
        (programs / "mycc").write_text(f"#!/bin/sh\necho '{{\"throughput\": {speed}}}' > $1/out")
        (programs / "mycc").chmod(0o755)

    return install


def compiled_by(folder, program, space):
    backend = {"name": "command", "compile": [program, "{artifact}"], "run": ["cat", "{artifact}/out"]}
    return LocalStudy(folder, backend=backend, space={"unused": [1, 2]} | space)


@pytest.mark.parametrize("named_by", ["name", "knob", "path", "PATH"])
def test_a_replaced_compiler_builds_again(folder, tmp_path, install_compiler, named_by):
    program, space = {
        "name": ("mycc", {}),
        "knob": ("{cc}", {"cc": ["mycc", "absent"]}),
        "path": (f"{tmp_path}/bin/mycc", {}),
        "PATH": ("mycc", {"env": {"PATH": "../bin:/bin:/usr/bin"}}),
    }[named_by]
    install_compiler(1)
    first = compiled_by(folder, program, space)
    assert first.trial().throughput == 1
    assert compiled_by(folder, program, space).trial().build.cached
    install_compiler(22)
    assert compiled_by(folder, program, space).trial().throughput == 22
    with pytest.raises(InputError, match=r"the program \S*mycc.* was"):
        check_unchanged(first.problem)


def test_the_export_runs_without_the_study_and_keeps_values_whole(folder, tmp_path):
    (folder / "bench.sh").write_text('cat "$1/tile" "$2"; echo; echo "{\\"throughput\\": $BONUS}"')
    backend = BACKEND | {"run": ["sh", "bench.sh", "{artifact}", "{config}"]}
    study = LocalStudy(folder, backend=backend, space=SPACE | {"Tile": [AWKWARD]})
    export = study.deploy(trial := study.trial(), tmp_path / "an export")
    shutil.rmtree(folder)
    (export / "artifact" / "tile").unlink()
    subprocess.run([export / "compile.sh"], check=True)
    output = subprocess.check_output([export / "run.sh"], text=True)
    assert output == f'{AWKWARD}{json.dumps(trial.config)}\n{{"throughput": 100}}\n'


def test_flags_go_to_the_end_of_the_first_command(folder):
    backend = {"name": "command", "run": ["echo"], "metrics": {"throughput": r"--speed=(\d+)"}}
    study = LocalStudy(folder, backend=backend, space={"flags": {"--speed": [3, 7]}})
    assert [study.trial().throughput, study.trial({"--speed": 7}).throughput] == [3, 7]


@pytest.mark.parametrize(
    ("quality", "outcomes"), [({}, "ok ok over_limit"), ({"reference_perplexity": 9.8}, "ok over_limit over_limit")]
)
def test_perplexity_is_held_against_the_reference_or_the_baseline(folder, quality, outcomes):
    lines = [json.dumps({"throughput": 1, "perplexity": value}) for value in (10, 10.4, 10.6)]
    study = printing(folder, lines, quality=quality)
    assert [study.trial({"line": line}).outcome for line in lines] == outcomes.split()


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ('{"throughput": 1, "peak_bytes": 2e9}', "over_limit"),
        ('{"throughput": 1, "perplexity": NaN}', "over_limit"),
        ("RuntimeError: XPU out of memory. Tried to allocate 130.00 MiB", "device_oom"),
        ("done", "unknown"),
    ],
)
def test_outcomes(folder, line, outcome):
    assert printing(folder, [line], limits={"memory": "1GB"}).trial().outcome == outcome


def test_familiar_names_mean_nothing_on_one_device(folder):
    space = {"line": '{"throughput": 5}', "tp_degree": 8, "batch_size": "large", "dtype": "int4"}
    study = LocalStudy(folder, device="h100", backend={"name": "command", "run": ["echo", "{line}"]}, space=space)
    assert Screen(study.problem).refusal(study.problem.record.baseline) is None
    assert study.trial().objective == 5


def test_with_several_devices_tp_degree_takes_its_share(folder):
    backend = {"name": "command", "run": ["printenv", "CUDA_VISIBLE_DEVICES"], "metrics": {"throughput": r"^\d,(\d)$"}}
    trial = LocalStudy(folder, device={"name": "h100", "count": 4}, backend=backend, space={"tp_degree": 2}).trial()
    assert trial.objective == 2 * trial.throughput


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"run": ["echo", "{thread}"]}, r"study.yaml, line \d+.*did you mean 'threads'"),
        ({"run": ["echo", "{tile}"]}, "did you mean 'Tile'"),
        ({"run": "sh bench.sh"}, "expected a list of arguments"),
        ({"run": ["echo", {"threads": None}]}, "put a placeholder in quotes"),
        ({"compile": ["./none.sh"]}, "cannot find"),
        ({"compile": ["./build.sh"]}, "is not executable"),
        ({"files": ["none.txt"]}, "cannot read"),
        ({"metrics": {"throughput": "("}}, "not a regular expression"),
        ({"metrics": {"thruput": "(1)"}}, "did you mean 'throughput'"),
    ],
)
def test_bad_input(folder, changes, message):
    with pytest.raises(InputError, match=message):
        LocalStudy(folder, backend=BACKEND | changes, space=SPACE)


def test_the_last_json_object_counts_despite_noise_on_standard_error():
    output = '{"throughput": 1}\n100%|##|{"throughput": 2.5, "peak_bytes": 1e3, "other": 1}\r\nwarning: leaked {1}\n'
    report = read_figures(output, {})
    assert (report.throughput, report.peak_bytes) == (2.5, 1000)


def test_patterns_take_their_last_match_with_its_unit():
    patterns = {"throughput": r"([\d,.]+) tok/s", "time_to_first_token": "^TTFT (.*)$", "peak_bytes": r"peak (.*)"}
    report = read_figures("warm-up 3 tok/s\n\x1b[1m1,204.5\x1b[0m tok/s\nTTFT 12 ms\r\npeak 2 GiB\n", patterns)
    assert (report.throughput, report.time_to_first_token, report.peak_bytes) == (1204.5, 0.012, 2 << 30)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("", "must be a JSON object"),
        ('{"speed": 3}', 'with "throughput"'),
        ('{"throughput": NaN}', "is nan, and must be a finite number above zero"),
        ('{"throughput": -1}', "above zero"),
        ('{"throughput": 0}', "above zero"),
        ('{"throughput": true}', "not a number"),
        ('{"throughput": 1, "peak_bytes": -5}', "peak_bytes is -5"),
        ('{"config": {"throughput": 5}}', 'with "throughput"'),
        ('{"throughput": 1.7e308}', r"outside the limits of 1e-18 to 1e\+18"),
        ('{"throughput": 5e-324}', "outside the limits"),
        ('{"throughput": 1, "peak_bytes": 1e19}', "outside the limits"),
        ('{"throughput": 1, "perplexity": 1e300}', "outside the limits"),
        ('{"throughput": 1, "time_per_output_token": 1e300}', "outside the limits"),
    ],
)
def test_what_makes_no_sense_is_refused(output, message):
    with pytest.raises(ValueError, match=message):
        read_figures(output, {})


@pytest.mark.parametrize(
    "noise", ["\nWarning: unused options: {}", '\n{"level": "info"}', " (done)", "\n" + "{" * 100_000, " {}"]
)
def test_later_objects_without_a_throughput_do_no_harm(noise):
    assert read_figures('{a} {"throughput": 13}' + noise, {}).throughput == 13


@pytest.mark.parametrize(("text", "number"), [("1,234", 1234), ("12,345,678.5", 12345678.5), ("0.125", 0.125)])
def test_commas_may_group_thousands(text, number):
    assert read_figures(f"{text} tokens/s", {"throughput": r"([\d,.]+) tokens/s"}).throughput == number


@pytest.mark.parametrize("text", ["0,125", "1.234,567", "12,5", "1234,567", "1,23,456", ",5"])
def test_a_decimal_comma_is_refused(text):
    with pytest.raises(ValueError, match="ambiguous"):
        read_figures(f"{text} tokens/s", {"throughput": r"([\d,.]+) tokens/s"})
    with pytest.raises(ValueError, match="ambiguous"):
        read_figures(f'{{"throughput": 1, "peak_bytes": "{text} GiB"}}', {})


@pytest.mark.parametrize("text", ["1,234.5", "1.5e3", "0,125"])
def test_a_pattern_that_takes_only_the_end_of_a_number_is_refused(text):
    with pytest.raises(ValueError, match="takes only"):
        read_figures(f"{text} tokens/s", {"throughput": r"([\d.]+) tokens/s"})
