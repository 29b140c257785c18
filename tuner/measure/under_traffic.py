"""Loads a backend's server with the study's traffic, to find its capacity. The client is in `traffic/`."""

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from compile_backends.base.interface import PERPLEXITY_FILE
from compile_backends.base.outcome import Outcome
from compile_backends.harness import REPORT_FILE, Report
from search_spaces.exam import ExamRequest
from search_spaces.knobs import Config
from search_spaces.traffic import Arrival
from search_spaces.units import MIB
from storage.artifact_cache import ArtifactCache, entry_name
from tuner.measure.long_run import for_long_run
from tuner.measure.method import Goal, Method, PreparedRun, Workplace
from tuner.measure.traffic.command import reserved_port, served_run
from tuner.measure.traffic.request import (
    LONGEST_START_SECONDS,
    NOT_ALLOWED,
    REFUSED,
    SERVER_FAILED,
    TIMED_OUT,
    TrafficRequest,
)
from tuner.study.problem import Problem
from tuner.study.speculation import may_speculate

_CLIENT_BYTES = 32 * MIB  # allowed for the client, which is supervised together with the server
_BYTES_OF_A_TURN = 1500  # that the client needs for each request of a replay
_BYTES_OF_A_LETTER = 12  # of a logged request: its text and its body, as pickled and as read
_BYTES_OF_A_QUESTION = MIB // 2  # for each that is in flight: a thread, and a reply with its log-probabilities
_OUTCOMES = {
    TIMED_OUT: Outcome.TIMEOUT,
    SERVER_FAILED: Outcome.CRASH,
    REFUSED: Outcome.UNSUPPORTED,
    NOT_ALLOWED: Outcome.ENVIRONMENT,
}
_SHARED_MEMORY = Path("/dev/shm")


class UnderTraffic(Method[TrafficRequest]):
    def request(self, problem: Problem, config: Config, goal: Goal) -> TrafficRequest:
        definition, repeat = problem.definition, goal.repeat
        assert problem.record.traffic, "a served study has drawn its requests"
        longest = definition.workload.longest
        request = TrafficRequest(
            problem.record.traffic.arrivals,
            definition.limits.time_to_first_token,
            definition.limits.time_per_output_token,
            definition.limits.attainment,
            start_timeout=definition.timeouts.start or LONGEST_START_SECONDS,
            start_must_progress=not definition.timeouts.start,
            longest=Arrival(longest.input_tokens, longest.output_tokens),
            run_timeout=min(problem.run_timeout, goal.seconds),
            longest_wait=problem.run_timeout / 2,  # a short budget must not make a config fail
            timeout_name="`timeouts.run`" if problem.run_timeout <= goal.seconds else "`budget.time`",
            seed=definition.seed * 1000 + (repeat.seed if repeat else 0),
            confirm=repeat.capacity if repeat else None,
            give_up_below=goal.give_up_below,
            speculates=may_speculate(problem.backend, problem.space, problem.record.baseline),
            prose=tuple(problem.record.prose),
            leader=goal.leader,
            on_cpu=problem.device.is_cpu,
            exam=goal.exam,
        )
        if repeat and repeat.turns:
            return replace(request, replay=repeat.turns, timings=repeat.timings)
        request = _with_scoring(request, problem, config)
        return request if goal.reuses_scores else replace(request, score_entry=None)

    @contextlib.contextmanager
    def prepare(self, place: Workplace, request: TrafficRequest) -> Iterator[PreparedRun]:
        backend, cache, exam = place.backend, place.cache, request.exam
        questions = [each for each in exam.questions if each.is_users] if exam else []
        asked = [Arrival(each.input_tokens, each.reply_tokens, body=each.forms[0]) for each in questions]
        score = _known_score(cache, request.score_entry)
        with_log = functools.partial(backend.read_server_log, place.config)

        def read_report(output: str) -> Report:
            report = Report(**json.loads((place.scratch / REPORT_FILE).read_text()))
            if request.score_entry and report.perplexity:
                _keep_score(cache, request.score_entry, report.perplexity)
            return for_long_run(with_log(replace(report, perplexity=score or report.perplexity), output), request)

        # The server writes into this entry, so it never counts as finished, and is the first to be pruned.
        servers_cache = entry_name("server", {"backend": backend.name})
        (servers_own := place.scratch / "server").mkdir()
        with reserved_port() as port, cache.using([servers_cache]):
            server = backend.server(place.config, place.folders, port, servers_own)
            assert server, "a served study is refused if its backend has no server"
            if name := server.cache_variable:
                server = replace(server, variables={**server.variables, name: str(cache.folder / servers_cache)})
            command = served_run(
                server, port, replace(request, quality_windows=()) if score else request, place.scratch
            )
            letters = sum(len(arrival.body or "") for arrival in request.all_arrivals)
            client_bytes = _CLIENT_BYTES + _BYTES_OF_A_TURN * len(request.replay) + _BYTES_OF_A_LETTER * letters
            yield PreparedRun(
                replace(command, shared_memory=_SHARED_MEMORY if _SHARED_MEMORY.is_dir() else None),
                read_report,
                after_failure=with_log,
                is_timed=not request.is_only_exam,
                extra_seconds=request.start_timeout + request.replay_seconds + (exam.most_seconds if exam else 0),
                extra_bytes=client_bytes + (_BYTES_OF_A_QUESTION * exam.at_once if exam else 0),
                outcomes=_OUTCOMES,
                arrivals=[*request.all_arrivals, *asked],
            )


def exam_alone(problem: Problem, exam: ExamRequest) -> TrafficRequest:
    """Starts the server for nothing but the exam."""
    timeouts = problem.definition.timeouts
    return TrafficRequest(
        (Arrival(1, 1),),
        start_timeout=timeouts.start or LONGEST_START_SECONDS,
        start_must_progress=not timeouts.start,
        exam=exam,
        is_only_exam=True,
    )


def _with_scoring(request: TrafficRequest, problem: Problem, config: Config) -> TrafficRequest:
    """Asks for the perplexity too, in windows that are no longer than a request that every config must accept."""
    if (key := problem.backend.served_quality_key(config)) is None or not problem.record.quality_windows:
        return request
    size = max(2, max(arrival.input_tokens + arrival.output_tokens for arrival in request.arrivals) - 1)
    cut = (whole[at : at + size] for whole in problem.record.quality_windows for at in range(0, len(whole) - 1, size))
    windows, toolchain = tuple(map(tuple, cut)), problem.toolchain
    identity = {"key": key, "windows": windows, "from": [problem.backend.name, toolchain.target, toolchain.versions]}
    return replace(request, quality_windows=windows, score_entry=entry_name("score", identity))


def _known_score(cache: ArtifactCache, entry: str | None) -> float | None:
    if not entry:
        return None
    with cache.using([entry]):
        folder = cache.find(entry)
        return json.loads((folder / PERPLEXITY_FILE).read_text()) if folder else None


def _keep_score(cache: ArtifactCache, entry: str, perplexity: float) -> None:
    # On a full disk, the next run scores it again.
    with contextlib.suppress(OSError), cache.lock(entry), cache.building(entry) as folder:
        (folder / PERPLEXITY_FILE).write_text(json.dumps(perplexity))
