"""Measures and sizes a server that someone else has started. All that answers at its URL counts as one replica."""

import contextlib
import http.client
import math
import os
import re
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from compile_backends.harness import Report
from search_spaces.errors import InputError, TunerError
from search_spaces.fleet import after_replays_note
from search_spaces.model.source import find_model
from search_spaces.privacy.masking import mask
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.timings import Replayed, Timings, Turn
from search_spaces.traffic import Arrival
from search_spaces.units import format_duration, format_rate
from tuner.fleet.cost import Sizing
from tuner.fleet.demand import WINDOW_SECONDS
from tuner.fleet.proof import prove
from tuner.fleet.simulation import LatencyGoal
from tuner.measure.long_run import for_long_run, lowered, share_after_replays
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.client import Dialect, HttpClient, allow_open_files
from tuner.measure.traffic.http import DEFAULT_MODEL, Endpoint, listed_models
from tuner.measure.traffic.loads import MOST_IN_FLIGHT
from tuner.measure.traffic.pacer import Pacer
from tuner.measure.traffic.prompts import PromptMaker
from tuner.measure.traffic.replay import replay
from tuner.measure.traffic.request import NOT_ALLOWED, TIMED_OUT, RunError, TrafficRequest
from tuner.measure.traffic.warm_up import first_answer, prove_longest_fits
from tuner.traces.real_requests import RealTurns
from tuner.traces.served import read_demand, resolve_traffic

KEY_VARIABLE = "OPENAI_API_KEY"
_USUAL_SECONDS = 600
_CAPACITY_SHARE = 0.5  # of the time, for the capacity and the probe
_REPLAY_SHARE = 0.2  # for each replay
_CONNECT_SECONDS = 10
_HIGHEST_RATE = 1_000_000
_NEAR_MAX_RATE = 0.7  # a search ends a little below the rate that it may send
_API_PATH = re.compile(r"(/v1)?(/chat/completions|/completions|/models)?/*$")
_VISIBLE = re.compile(r"[!-~]*")  # what can stand in a request's path or header as it is
_EXAMPLE = "such as http://127.0.0.1:8000 or https://example.com/v1"


@dataclass(frozen=True)
class ServerResult:
    url: str
    model: str
    goal: LatencyGoal
    report: Report
    capacity_is_lower_bound: bool  # `max_rate` ended the search
    sizing: Sizing | None  # None if even lone requests break the limits
    notes: tuple[str, ...]
    requests: int  # that were sent
    throttled: int  # that were answered with 429
    seconds: float

    @property
    def keeps_limits(self) -> bool:
        return bool(self.sizing and self.sizing.replicas)

    def as_json(self) -> dict[str, Any]:
        content = asdict(self)
        del content["goal"]
        report = content.pop("report")
        latencies = ("time_to_first_token", "time_per_output_token")
        figures = ("capacity", "throughput", "attainment", "attainment_low", "attainment_high", *latencies, "loads")
        return content | {name: report[name] for name in figures}


class RunningServer:
    """Reads the workload and the URL, so that a mistake in either is found before anything is sent."""

    def __init__(
        self, url: str, definition: StudyDefinition, folder: Path, model: str | None, max_rate: float | None
    ) -> None:
        """`model` is the name to ask the server for. The definition's model only counts a trace's tokens."""
        if max_rate is not None and not 0 < max_rate <= _HIGHEST_RATE:
            raise InputError(f"the most requests a second must be above 0, and at most {_HIGHEST_RATE:,}")
        self._url = mask(url)  # to be shown
        self._endpoint = endpoint_of(url, os.environ.get(KEY_VARIABLE, ""))
        self._definition = definition
        self._model = model
        self._max_rate = max_rate
        self._seconds = definition.budget.time or _USUAL_SECONDS
        self._pacer = Pacer(max_rate)
        self._deadline = math.inf
        source = find_model(definition.model, folder, config_only=True) if definition.model else None
        self._traffic, workload = resolve_traffic(definition.workload, folder, source, definition.seed)
        self._real_turns = RealTurns(self._traffic, workload, folder, source)
        self._demand = read_demand(definition.workload, folder, source, definition.seed)
        limits = definition.limits
        self._goal = LatencyGoal(limits.time_to_first_token, limits.time_per_output_token, limits.attainment)
        self._request = TrafficRequest(
            self._traffic.arrivals,
            limits.time_to_first_token,
            limits.time_per_output_token,
            limits.attainment,
            run_timeout=_CAPACITY_SHARE * self._seconds,
            timeout_name="--time",
            seed=definition.seed,
            confirm=0,
            longest=Arrival(workload.longest.input_tokens, workload.longest.output_tokens),
        )

    def announcement(self) -> str:
        """What load `measure` will send."""
        longest = self._request.longest_of_all
        rate = "as many requests as it takes (--max-rate sets a limit)"
        if self._max_rate:
            rate = f"at most {format_rate(self._max_rate)} requests a second"
        prompts = "the trace's own, or made up" if any(each.text for each in self._traffic.arrivals) else "made up"
        context = longest.input_tokens + longest.output_tokens
        lines = [
            f"Loading {self._url} for up to {format_duration(self._seconds)}, which slows it for other users.",
            f"It gets {rate}, and up to {MOST_IN_FLIGHT:,} at once.",
            f"Prompts are {prompts}. With its reply, a request has up to {context:,} tokens.",
        ]
        if self._endpoint.key:
            lines.append(f"Each request carries {KEY_VARIABLE}{'' if self._endpoint.tls else ', unencrypted'}.")
        return "\n".join(lines)

    def measure(self, say: Callable[[str], None] = lambda _: None) -> ServerResult:
        started = time.monotonic()
        self._deadline = started + self._seconds
        endpoint = _reachable(self._endpoint)
        names, latency = self._ask_for_models(endpoint)
        model = self._model or _only_one(names)
        with self._connected(endpoint, model) as (client, notes):
            longest_call = prove_longest_fits(client, self._request)
            report = measure(client, self._request, say=say, longest_call=longest_call, latency=latency)
            sizing = self._size(client, report, say)
        is_lower_bound = (report.capacity or 0) > _NEAR_MAX_RATE * (self._max_rate or math.inf)
        report = for_long_run(report, self._request)
        if report.capacity and report.timings and sizing and sizing.fleet:
            share = share_after_replays(report.capacity, self._request, Timings.from_json(report.timings), sizing.fleet)
            report = lowered(report, share, after_replays_note(report.capacity))
        notes = [*self._traffic.notes, *notes, *report.notes, *self._real_turns.notes, *self._notes(report)]
        return ServerResult(
            url=self._url,
            model=mask(model),
            goal=self._goal,
            report=report,
            capacity_is_lower_bound=is_lower_bound,
            sizing=sizing,
            notes=tuple(notes),
            requests=self._pacer.sent,
            throttled=self._pacer.throttled,
            seconds=time.monotonic() - started,
        )

    def _ask_for_models(self, endpoint: Endpoint) -> tuple[list[str], float]:
        """Returns their names, and the time that the network adds to a request."""
        times = []
        for _ in range(2):  # the first may find a cold path
            time.sleep(max(0, self._pacer.next_turn(time.monotonic(), 0) - time.monotonic()))
            self._pacer.note_sent(asked_at := time.monotonic())
            try:
                status, reply = endpoint.exchange("/v1/models", seconds=_CONNECT_SECONDS)
            except ssl.SSLCertVerificationError as error:
                advice = "If your own authority signed it, name that one's certificate in SSL_CERT_FILE"
                raise TunerError(f"the server's certificate was refused: {error.verify_message}. {advice}") from None
            except (OSError, http.client.HTTPException) as error:
                scheme = "HTTPS" if endpoint.tls else "HTTP"
                raise TunerError(f"{self._url} gave no answer in {scheme} ({type(error).__name__})") from None
            times.append(time.monotonic() - asked_at)
            if status == http.client.TOO_MANY_REQUESTS:
                self._pacer.back_off(time.monotonic(), b"", 0)
        return listed_models(reply), min(times) if status == http.client.OK else 0

    @contextlib.contextmanager
    def _connected(self, endpoint: Endpoint, model: str) -> Iterator[tuple[HttpClient, list[str]]]:
        """Yields a client that the server has answered, and notes. Whatever ends the block also ends the load."""
        allow_open_files()
        with contextlib.ExitStack() as on_exit:

            def make_client(dialect: Dialect, vocabulary: int | None) -> HttpClient:
                # The server may still have the prompts of an earlier measurement in its cache.
                prompts = PromptMaker(self._request.arrivals, vocabulary, secrets.randbits(64), has_seen_texts=True)
                client = HttpClient(endpoint, dialect, prompts, self._check_time, self._pacer)
                on_exit.callback(client.abandon)
                return client

            try:
                answered = first_answer(make_client, model, None, self._request)
                self._pacer.is_guarding = True
                yield answered
            except RunError as error:
                message = "".join(filter(str.isprintable, str(error)))  # it may quote the server
                if error.exit_code == NOT_ALLOWED:
                    message += f". It refuses {KEY_VARIABLE}" if endpoint.key else f". Put its key in {KEY_VARIABLE}"
                raise TunerError(message) from None

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise _OutOfTimeError(f"no answer was found in {format_duration(self._seconds)}; raise --time", TIMED_OUT)

    def _size(self, client: HttpClient, report: Report, say: Callable[[str], None]) -> Sizing | None:
        device = self._definition.device
        demand = self._demand
        by_capacity = max(1, math.ceil(demand.rate / (report.capacity or math.inf)))
        if not report.timings:
            if not report.capacity:
                return None
            output_rate = demand.output_rate or report.throughput or 0
            return Sizing.of_count(by_capacity, demand.rate or None, output_rate, device.count or 1, device.price)
        timings = Timings.from_json(report.timings)

        def send(turns: tuple[Turn, ...]) -> Replayed | None:
            request = replace(self._request, replay=self._real_turns.of(turns), timings=timings)
            if time.monotonic() + request.replay_seconds > self._deadline:
                return None
            say(f"Replaying {len(turns):,} requests, for {format_duration(request.replay_seconds)}.")
            with contextlib.suppress(_OutOfTimeError):
                return replay(client, request)
            client.abandon()
            return None

        seconds = min(WINDOW_SECONDS, _REPLAY_SHARE * self._seconds, (self._deadline - time.monotonic()) / 2)
        routing = self._definition.workload.routing
        at_least = by_capacity if self._pacer.throttled else 1  # a quota does not show in the time of a step
        fleet = prove(demand, timings, self._goal, routing, send, max(1, seconds), self._max_rate, at_least)
        return Sizing.of(fleet, device.count or 1, device.price)

    def _notes(self, report: Report) -> Iterator[str]:
        if self._pacer.throttled:
            yield (
                f"The server answered {self._pacer.throttled:,} requests with 429. Each was sent again after a pause,"
                " which counts in its latency, so the figures include the server's own limit."
            )
        if self._pacer.has_delayed:
            yield "Some requests were held back for --max-rate, so the server may do more, and need fewer replicas."
        if report.capacity and not report.timings:
            yield "The server's steps could not be timed, so the count is the rate over the capacity: bursts need more."


class _OutOfTimeError(RunError):
    pass


def endpoint_of(url: str, key: str) -> Endpoint:
    """The URL is never quoted in an error, since a wrong one may hold a key."""
    try:
        parts = urlsplit(url)
        port = parts.port
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise InputError(f"the URL's host or port cannot be read; give one {_EXAMPLE}") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or not _VISIBLE.fullmatch(parts.path):
        raise InputError(f"give the server's URL, {_EXAMPLE}")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"the URL can have no user, password or query. A key goes in {KEY_VARIABLE}")
    if not _VISIBLE.fullmatch(key := key.strip()):
        raise InputError(f"{KEY_VARIABLE} holds a space, a line break or a letter that no header can carry")
    tls = ssl.create_default_context() if parts.scheme == "https" else None
    port = port or (http.client.HTTPS_PORT if tls else http.client.HTTP_PORT)
    base = _API_PATH.sub("", parts.path, count=1)
    return Endpoint(port, parts.hostname, parts.hostname, base, tls, key.encode() or None)


def _reachable(endpoint: Endpoint) -> Endpoint:
    """Finds one of the host's addresses that accepts a connection. Every request then goes there."""
    try:
        with socket.create_connection((endpoint.host, endpoint.port), _CONNECT_SECONDS) as connection:
            return replace(endpoint, address=connection.getpeername()[0])
    except OSError as error:
        cause = error.strerror or "no answer"
        raise TunerError(f"cannot connect to {endpoint.host} on port {endpoint.port}: {cause}") from None


def _only_one(models: Sequence[str]) -> str:
    if len(models) > 1:
        raise InputError(f"the server has {len(models):,} models, such as {models[:5]!r}; choose one with --model")
    return models[0] if models else DEFAULT_MODEL
