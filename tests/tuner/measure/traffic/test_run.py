"""Whole served runs, over HTTP. A short timeout keeps them quick, so their figures are only roughly checked."""

import contextlib
import json
import os
import signal
import socket
import statistics
import sys
from dataclasses import replace

import psutil
import pytest

from compile_backends.base.deployment import Server
from compile_backends.harness import REPORT_FILE
from search_spaces.exam import ExamRequest
from search_spaces.traffic import Arrival
from tests.support.served import QUEUEING_SERVER, run_served
from tests.support.waiting import wait_until
from tuner.measure.traffic.command import reserved_port, served_run
from tuner.measure.traffic.request import REFUSED, SERVER_FAILED, TIMED_OUT, TrafficRequest
from tuner.workers.supervisor import supervise

QUICK = TrafficRequest((Arrival(41, 3),), run_timeout=2)


def assert_nothing_is_left(port):
    # A process that was orphaned before the supervisor saw it is killed with its group, and takes a moment to go.
    wait_until(lambda: not any(f"--port={port}" in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])))
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port))


def recorded(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_a_search_reports_capacity_latencies_and_memory(tmp_path):
    request = replace(QUICK, time_to_first_token=5, on_cpu=True)
    ended, report, port = run_served(tmp_path, request, f"--record={tmp_path / 'seen'}", vocabulary=500)
    assert ended.succeeded, ended.output
    assert report.throughput == pytest.approx(3 * report.capacity)
    assert report.attainment_low < report.attainment == 1
    assert 0 < report.time_to_first_token < 5
    assert report.capacity <= report.loads[-1]["rate"]
    assert 0 < report.peak_bytes < 100 << 20
    assert report.timed_from < report.timed_until
    prompts = [tuple(row["prompt"]) for row in recorded(tmp_path / "seen") if row["tokens"] == 41]
    assert len({prompt[:8] for prompt in prompts}) >= len(prompts) - 3 > 4  # the probe repeats up to three
    assert_nothing_is_left(port)


@pytest.mark.parametrize("dialect", ["--plain", "--fault=chat-only"])
def test_text_prompts_have_the_wanted_length_by_the_servers_count(tmp_path, dialect):
    ended, report, _ = run_served(tmp_path, QUICK, dialect, f"--record={tmp_path / 'seen'}", vocabulary=500)
    assert ended.succeeded, ended.output
    assert report.peak_bytes is None
    assert statistics.mode(row["tokens"] for row in recorded(tmp_path / "seen")) == 41


CHAT = {"messages": [{"role": "user", "content": "a secret"}], "temperature": 0.25}
TOOLS = {"tools": [{"type": "function", "function": {"name": "secret_tool"}}]}
LOGGED = tuple(Arrival(3, 12, text="a secret", body=json.dumps(body)) for body in (CHAT, CHAT | TOOLS))


def test_logged_chats_go_as_they_were_and_a_reply_that_stops_early_saves_no_tokens(tmp_path):
    options = ["--chats=taken", "--stops-after=2", "--service=0.001", "--each-token=0.002"]
    ended, report, _ = run_served(tmp_path, replace(QUICK, arrivals=LOGGED), *options, f"--record={tmp_path / 'seen'}")
    assert ended.succeeded, ended.output
    bodies = [row["body"] for row in recorded(tmp_path / "seen")]
    chats = [body for body in bodies if "secret" in str(body)]
    assert all(body.items() >= {"temperature": 0.25, "max_tokens": 12}.items() for body in chats)
    assert {("tools" in body, "ignore_eos" in body) for body in chats} == {(True, False), (False, True)}
    assert any(body.items() >= (CHAT | TOOLS).items() for body in chats)
    assert any(body["max_tokens"] == 10 and "prompt" in body for body in bodies)
    assert report.capacity < 1 / (10 * 0.002)  # left at two tokens, half the replies would allow 77 a second
    assert any("The missing 83% of their tokens" in note for note in report.notes)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ([], "a chat got HTTP status 404. 2 of the 2 requests"),
        (["--chats=no-tools"], "got HTTP status 400: tools need a flag. 1 of the 2 requests"),
        (["--chats=drops-tools"], "the server leaves the tools out of the prompt"),
    ],
)
def test_a_server_that_does_not_take_the_logged_form_is_not_measured(tmp_path, options, said):
    ended, report, _ = run_served(tmp_path, replace(QUICK, arrivals=LOGGED), *options)
    assert (ended.code, report) == (REFUSED, None)
    assert said in ended.output.splitlines()[-1]


@pytest.mark.parametrize(
    ("option", "code", "last_line"),
    [
        ("--fault=dies", 128 + signal.SIGABRT, "the server was ended by a signal: Aborted"),
        ("--no-such-option", SERVER_FAILED, "the server exited with code 2"),
        (
            "--context=43",
            REFUSED,
            "the longest request, of 41 tokens in and 3 out, got HTTP status 400: the context is 43",
        ),
        ("--fault=short", REFUSED, "got a reply with fewer tokens than asked for"),
        ("--fault=errors", SERVER_FAILED, "got HTTP status 500"),
    ],
)
def test_a_faulty_server_ends_the_run_with_a_clear_last_line(tmp_path, option, code, last_line):
    request = replace(QUICK, arrivals=(Arrival(41, 3, text="a secret of the user's"),))
    ended, report, port = run_served(tmp_path, request, option)
    assert (ended.code, report) == (code, None)
    assert last_line in (ended.private_output or ended.output).splitlines()[-1]
    assert "secret" not in ended.output + ended.private_output
    assert_nothing_is_left(port)


@pytest.mark.parametrize(
    ("option", "last_line"),
    [
        ("--stream=no-text", "got a reply that streamed no tokens"),
        ("--stream=one-token", "got a reply that claims more tokens than it sent"),
        ("--stream=all-empty", "got a reply of only empty chunks"),
        ("--cut=128", "got a reply to only part of the prompt, by the server's own `usage`: it read 128 tokens"),
        ("--context=128", "the longest request, of 3000 tokens in and 4 out, got HTTP status 400"),
    ],
)
def test_a_server_that_does_less_than_was_asked_gets_no_capacity(tmp_path, option, last_line):
    ended, report, _ = run_served(tmp_path, replace(QUICK, longest=Arrival(3000, 4)), option)
    assert (ended.code, report) == (REFUSED, None)
    assert last_line in ended.output.splitlines()[-1]


def test_a_server_that_demands_the_key_in_its_environment_is_given_it(tmp_path, monkeypatch):
    for other in ("TUNER_API_KEY", "VLLM_API_KEY"):
        monkeypatch.delenv(other, raising=False)
    monkeypatch.setenv("LLAMA_API_KEY", "made-up-key")
    ended, report, _ = run_served(tmp_path, replace(QUICK, start_timeout=60))
    assert report.capacity
    assert "made-up-key" not in ended.output


def test_the_servers_python_variables_do_not_reach_the_client(tmp_path):
    for module in ("psutil", "sitecustomize", "pickle"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit(9)")
    variables = {"PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
    server = Server(["sh", "-c", 'echo "the server has $PYTHONHOME"'], variables, tmp_path)
    with reserved_port() as port:
        ended = supervise(served_run(server, port, QUICK, tmp_path), tmp_path / "log", 900, 1 << 32)
    assert ended.code == SERVER_FAILED, ended.output
    assert f"the server has {tmp_path}" in ended.output


def test_the_users_test_gets_the_shells_variables_and_not_the_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("THREADS", "7")
    script = 'echo "{\\"score\\": $THREADS.${TUNED:-5}}"; test "$PATH" = "$0"'
    exam = ExamRequest((), 1, 1, False, ("/bin/sh", "-c", script, os.environ["PATH"]), str(tmp_path), 60)
    with reserved_port() as port:
        server = Server([sys.executable, "-S", QUEUEING_SERVER, f"--port={port}"], {"THREADS": "1", "TUNED": "2"})
        command = served_run(server, port, replace(QUICK, exam=exam, is_only_exam=True), tmp_path)
        activated = replace(command, variables={**command.variables, "PATH": f"/engine/bin:{os.environ['PATH']}"})
        assert supervise(activated, tmp_path / "log", 900, 1 << 32).succeeded
    assert json.loads((tmp_path / REPORT_FILE).read_text())["exam"]["score"] == 7.5


def test_a_server_that_never_gets_ready_times_out(tmp_path):
    ended, _, port = run_served(tmp_path, replace(QUICK, start_timeout=0.5), "--fault=never-ready")
    assert ended.code == TIMED_OUT
    assert "not ready within 0.5 s" in ended.output.splitlines()[-1]
    assert_nothing_is_left(port)


def test_a_server_behind_a_shell_that_ignores_sigterm_is_killed(tmp_path):
    ended, report, port = run_served(tmp_path, QUICK, "--fault=ignores-sigterm", wrapper=["sh", "-c", '"$@"; :', "sh"])
    assert ended.succeeded
    assert report.capacity
    assert_nothing_is_left(port)


def test_a_reserved_port_is_not_given_out_again(monkeypatch):
    monkeypatch.setattr("tuner.measure.traffic.command._PORTS", range(19_000, 19_100))
    with contextlib.ExitStack() as stack:
        assert len({stack.enter_context(reserved_port()) for _ in range(50)}) == 50
