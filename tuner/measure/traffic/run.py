"""The steps of a served run, from the server's start to the report."""

import functools
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from compile_backends.harness import REPORT_FILE, Report, write_json
from tuner.measure.stage import announce
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.client import allow_open_files
from tuner.measure.traffic.counters import read_counters, with_counters
from tuner.measure.traffic.exam import examine
from tuner.measure.traffic.http import Endpoint
from tuner.measure.traffic.perplexity import unchecked, with_perplexity
from tuner.measure.traffic.replay import replay_report
from tuner.measure.traffic.request import TIMED_OUT, RunError, TrafficRequest
from tuner.measure.traffic.server_process import ServerProcess
from tuner.measure.traffic.warm_up import connect, prove_longest_fits

_SCORING_SECONDS = 600  # vLLM compiles a kernel for the first such request, and a config without a score may not win
_OVERTIME_SECONDS = 600  # the loads are planned to fit `timeouts.run`, but a slow server's last requests may not


def run(job: Path, arguments: Sequence[str]) -> None:
    request, port, described = pickle.loads(job.read_bytes())
    allow_open_files()
    endpoint = Endpoint.of_own_server(port)
    announce("starting the server")
    with ServerProcess(arguments) as server:
        client, notes = connect(endpoint, described.ready_path, described.vocabulary, request, server)
        if request.is_only_exam:
            write_json(job.with_name(REPORT_FILE), _with_exam(Report(), endpoint, request, server))
            return
        client.check_server = _with_deadline(server, request)
        announce("sending the longest request")
        longest_call = prove_longest_fits(client, request)
        client.check_server = _with_deadline(server, request)
        counted = read_counters(endpoint) if described.counters else {}
        after_load = server.sample_memory if request.on_cpu else lambda: None
        timed_from = time.monotonic()
        if request.replay:
            announce(f"{len(request.replay):,} requests in {request.replay_seconds:.0f} s")
            report = replay_report(client, request)
            after_load()
        else:
            say = functools.partial(print, flush=True)
            report = measure(client, request, after_load, say=say, longest_call=longest_call)
        server.check()
        report = replace(
            report,
            peak_bytes=server.peak_bytes or None,
            timed_from=timed_from,
            timed_until=time.monotonic(),
            notes=[*notes, *report.notes],
        )
        if described.counters:
            report = with_counters(report, described.counters, counted, read_counters(endpoint))
        if not report.throughput_bound:
            report = _with_exam(report, endpoint, request, server)
        # Scoring comes last, because its logits may take more memory than the server has left.
        if request.quality_windows and not described.has_prompt_logprobs:
            report = unchecked(report, "this server gives no prompt_logprobs")
        elif request.quality_windows and not report.throughput_bound:
            announce("scoring")
            report = with_perplexity(report, endpoint, request.quality_windows, _SCORING_SECONDS)
        write_json(job.with_name(REPORT_FILE), report)


def _with_exam(report: Report, endpoint: Endpoint, request: TrafficRequest, server: ServerProcess) -> Report:
    if not request.exam:
        return report
    announce("checking its replies")
    exam = examine(endpoint, request.exam)
    server.check()
    return replace(report, exam=asdict(exam))


def _with_deadline(server: ServerProcess, request: TrafficRequest) -> Callable[[], None]:
    """Checks the server and the time from now. The supervisor's deadline is hours away, as it allows a slow start."""
    seconds = request.run_timeout + request.replay_seconds + _OVERTIME_SECONDS
    deadline = time.monotonic() + seconds

    def check() -> None:
        server.check()
        if time.monotonic() > deadline:
            raise RunError(
                f"the server was still answering after {seconds:g} s; raise {request.timeout_name}", TIMED_OUT
            )

    return check
