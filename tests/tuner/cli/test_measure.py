"""`tuner measure`, against stand-in servers on loopback. The budgets are short, so figures are only roughly checked."""

import contextlib
import itertools
import json
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support.cli import tuner_in_process
from tests.support.served import QUEUEING_SERVER
from tests.support.waiting import wait_until
from tuner import api
from tuner.measure.running_server import endpoint_of
from tuner.measure.traffic.command import reserved_port

KEY = "zq-made-up-and-long-enough"
SHAPE = ("--input-tokens", 20, "--output-tokens", 6)
STEADY = ("--slots=2", "--service=0.02", "--prefill=1", "--each-token=0.016")  # 0.1 s a request, so 20 a second


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "LLAMA_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def serve(tmp_path):
    """Starts a server, and returns its URL."""
    with contextlib.ExitStack() as stack:

        def start(*options):
            port = stack.enter_context(reserved_port())
            arguments = [QUEUEING_SERVER, f"--port={port}", f"--record={tmp_path / 'seen'}", *STEADY, *options]
            process = stack.enter_context(subprocess.Popen([sys.executable, "-S", *arguments]))
            stack.callback(process.kill)
            wait_until(lambda: is_open(port))
            return f"http://127.0.0.1:{port}"

        yield start


def is_open(port):
    with socket.socket() as client:
        return not client.connect_ex(("127.0.0.1", port))


def seen(folder):
    return [json.loads(line) for line in (folder / "seen").read_text().splitlines()]


def measure(url, *options, expect=0):
    done = tuner_in_process("measure", url, *SHAPE, "--time=60s", *options, expect=expect)
    assert KEY[:8] not in done.stdout + done.stderr
    return done


@pytest.fixture
def quickly(monkeypatch):
    """Shortens the loads, and leaves the deadline far away for a busy machine."""
    monkeypatch.setattr("tuner.measure.running_server._CAPACITY_SHARE", 0.05)
    monkeypatch.setattr("tuner.measure.running_server._REPLAY_SHARE", 0.02)
    monkeypatch.setattr("tuner.measure.traffic.replay._YARDSTICK_SECONDS", 0)


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    file = tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", *request.split(), *names, "-keyout", file, "-out", file], check=True, capture_output=True
    )
    return file


@pytest.mark.usefixtures("quickly")
def test_a_server_is_measured_sized_and_priced_over_https_with_a_key(serve, certificate, monkeypatch, tmp_path):
    monkeypatch.setenv("LLAMA_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    url = serve(f"--certificate={certificate}", "--models", "small").replace("http", "https")
    assert "certificate was refused" in measure(url, expect=1).stderr
    assert not (tmp_path / "seen").exists()

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    done = measure(f"{url}/v1", "--rate=25/s", "--time-to-first-token=2s", "--price=2/h", "--json")
    result = json.loads(done.stdout)
    assert done.stderr.startswith(f"Loading {url}/v1 for up to 1m00s")
    assert 5 < result["capacity"] < 21
    assert result["sizing"]["replicas"] >= 2
    assert result["sizing"]["cost_per_hour"] == 2 * result["sizing"]["replicas"]
    assert result["sizing"]["fleet"]["replays"]
    assert {row["model"] for row in seen(tmp_path)} == {result["model"]} == {"small"}


@pytest.mark.usefixtures("quickly")
def test_the_load_keeps_under_the_most_rate_and_the_capacity_is_then_a_bound(serve, tmp_path):
    done = measure(serve("--slots=16"), "--max-rate=20/s", "--rate=1/s")
    times = [row["at"] for row in seen(tmp_path)]
    assert len(times) - 20 <= 20 * (times[-1] - times[0])
    assert "at most 20.0 requests a second" in done.stderr
    assert "Capacity  at least" in done.stdout


def test_a_429_that_asks_for_a_long_pause_ends_the_command(serve, tmp_path):
    assert "asks for a pause of 3600 s" in measure(serve("--throttle=0", "--retry-after=3600"), expect=1).stderr
    assert len(seen(tmp_path)) == 1


@pytest.mark.usefixtures("quickly")
def test_a_server_that_throttles_gets_a_pause_and_then_fewer_requests(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.measure.traffic.pacer._FIRST_PAUSE", 0.01)
    result = json.loads(measure(serve("--throttle=3", "--retry-after=0.2"), "--json").stdout)
    rows = seen(tmp_path)
    assert 0 < result["throttled"] == sum("throttled" in row for row in rows) < len(rows) / 2
    assert 0 < result["capacity"] < 21
    assert any("429" in note for note in result["notes"])


def test_the_load_stops_once_the_server_fails(serve, tmp_path):
    done = measure(serve("--turns=failing", "--after=1"), expect=1)
    assert "the server started to fail, so the load was stopped" in done.stderr
    assert sum(bool(row["turned"]) for row in seen(tmp_path)) < 25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--turns=endless"], "goes on far past `max_tokens`"),
        (["--context=25"], "the longest request, of 20 tokens in and 6 out, got HTTP status 400: the context is 25"),
        (["--stream=no-text"], "a reply that streamed no tokens"),
        (["--echo=0"], "authorization: bearer ***"),
        (["--echo=215"], "HTTP status 400"),
    ],
)
def test_a_server_that_misbehaves_gets_a_message_without_the_key(serve, monkeypatch, options, message):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    said = measure(serve(*options), expect=1).stderr
    assert message in said
    assert "\x1b" not in said


def test_the_time_is_a_cap_for_a_server_that_never_answers(serve):
    assert "raise --time" in measure(serve("--turns=silent"), "--time=500ms", expect=1).stderr


def test_a_wrong_key_is_named_and_not_quoted(serve, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "another")
    url = serve()
    assert "Put its key in OPENAI_API_KEY" in measure(url, expect=1).stderr
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert "It refuses OPENAI_API_KEY" in measure(url, expect=1).stderr


def test_nothing_is_sent_on_to_a_redirect_or_a_proxy(serve, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        elsewhere = f"http://127.0.0.1:{other.getsockname()[1]}"
        for name, value in (("OPENAI_API_KEY", KEY), ("http_proxy", elsewhere), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
        assert "a redirect, which is never followed" in measure(serve(f"--redirect={elsewhere}"), expect=1).stderr
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_limits_that_a_lone_request_breaks_give_no_capacity(serve):
    url = serve()
    assert "Capacity  none" in measure(url, "--time-per-output-token=1ms", "--time=10s", expect=1).stdout
    workload = {"input_tokens": 20, "output_tokens": 6}
    result = api.measure(
        url, {"workload": workload, "limits": {"time_to_first_token": "1ms"}, "budget": {"time": "10s"}}
    )
    assert (result["capacity"], result["sizing"]) == (None, None)


def test_one_of_several_models_must_be_chosen(serve, tmp_path):
    assert "choose one with --model" in measure(serve("--models", "a", "b"), expect=2).stderr
    assert not (tmp_path / "seen").exists()


def test_a_placeholder_for_a_key_leaves_the_models_name_whole(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    measure(serve("--models", "test-model", "--context=25"), expect=1)
    assert {row["model"] for row in seen(tmp_path)} == {"test-model"}


def test_a_closed_port_is_named():
    with reserved_port() as port:
        assert f"cannot connect to 127.0.0.1 on port {port}" in measure(f"http://127.0.0.1:{port}", expect=1).stderr


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1", f"http://me:{KEY}@127.0.0.1:1", f"http://127.0.0.1:1/?k={KEY}", "http://127.0.0.1:x"]
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    assert "URL" in measure(url, expect=2).stderr


def test_a_key_cannot_add_a_header(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\nX-Other: 1")
    assert "no header can carry" in measure("http://127.0.0.1:1", expect=2).stderr


def test_any_url_of_the_api_stands_for_it():
    for base, path in itertools.product(["", "/team"], ["", "/", "/v1", "/v1/", "/v1/chat/completions"]):
        assert endpoint_of(f"http://127.0.0.1{base}{path}", "").base == base
