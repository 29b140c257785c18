"""The steps of a served run, from the server's start to the report."""

import contextlib
import pickle
import resource
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from compile_backends.harness import REPORT_FILE, write_json
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.counters import read_counters, with_counters
from tuner.measure.traffic.perplexity import unchecked, with_perplexity
from tuner.measure.traffic.request import TIMED_OUT, RunError, TrafficRequest
from tuner.measure.traffic.server_process import ServerProcess
from tuner.measure.traffic.warm_up import connect, prove_longest_fits

_OPEN_FILES = 8192  # each request in flight takes one
_SCORING_SECONDS = 600  # vLLM compiles a kernel for the first such request, and a config without a score may not win
_OVERTIME_SECONDS = 600  # the loads are planned to fit `timeouts.run`, but a slow server's last requests may not


def run(job: Path, arguments: Sequence[str]) -> None:
    request, port, described = pickle.loads(job.read_bytes())
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))
    with ServerProcess(arguments) as server:
        client, notes = connect(port, described.ready_path, described.vocabulary, request, server)
        client.check_server = _with_deadline(server, request)
        prove_longest_fits(client, request)
        client.check_server = _with_deadline(server, request)
        counted = read_counters(port) if described.counters else {}
        timed_from = time.monotonic()
        report = measure(client, request, after_load=server.sample_memory if request.on_cpu else lambda: None)
        server.check()
        report = replace(
            report,
            peak_bytes=server.peak_bytes or None,
            timed_from=timed_from,
            timed_until=time.monotonic(),
            notes=[*notes, *report.notes],
        )
        if described.counters:
            report = with_counters(report, described.counters, counted, read_counters(port))
        # Scoring comes last, because its logits may take more memory than the server has left.
        if request.quality_windows and not described.has_prompt_logprobs:
            report = unchecked(report, "this server gives no prompt_logprobs")
        elif request.quality_windows and not report.throughput_bound:
            report = with_perplexity(report, port, request.quality_windows, _SCORING_SECONDS)
        write_json(job.with_name(REPORT_FILE), report)


def _with_deadline(server: ServerProcess, request: TrafficRequest) -> Callable[[], None]:
    """Checks the server and the time from now. The supervisor's deadline is hours away, as it allows a slow start."""
    seconds = request.run_timeout + _OVERTIME_SECONDS
    deadline = time.monotonic() + seconds

    def check() -> None:
        server.check()
        if time.monotonic() > deadline:
            raise RunError(f"the server was still answering after {seconds:g} s; raise `timeouts.run`", TIMED_OUT)

    return check
