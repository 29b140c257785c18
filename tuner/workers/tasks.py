"""What a worker does: build into the cache, or run. It holds no state and never sees the database."""

import functools
import json
import os
import signal
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from compile_backends import harness
from compile_backends.base.activation import activation
from compile_backends.base.command import Command
from compile_backends.base.interface import ANALYSIS_FILE, PERPLEXITY_FILE, Backend, BuildStep, CodeAnalysis, Folders
from compile_backends.base.outcome import Blame, Failure, Outcome
from compile_backends.devices.access import DEVICE_ACCESS
from compile_backends.devices.visibility import among_chosen
from compile_backends.registry import all_signatures
from search_spaces.common.host import usable_memory_bytes
from search_spaces.common.prompt_texts import PromptTexts
from search_spaces.errors import InputError
from search_spaces.knobs import Config
from search_spaces.units import MIB, format_duration, format_size
from storage.artifact_cache import ArtifactCache, checksums, entry_name
from storage.settings import interference_limit
from tuner.diagnosis.classifier import diagnose_text
from tuner.measure.interference import AcceleratorMeter, CpuMeter, Meter
from tuner.measure.traffic.command import reserved_port, served_run
from tuner.measure.traffic.request import SERVER_DIED, TIMED_OUT, TrafficRequest
from tuner.workers.device_lock import hold_cpu, hold_devices
from tuner.workers.private_log import explain_privately
from tuner.workers.scratch import scratch_folder
from tuner.workers.served_score import keep_score, known_score
from tuner.workers.supervisor.supervise import Exit, supervise

_SHELL_SIGNALS = 128  # a shell exits with this plus the signal that ended its command
_SERVED_EXITS = {TIMED_OUT: Outcome.TIMEOUT, SERVER_DIED: Outcome.CRASH}
_CLIENT_BYTES = 32 * MIB  # allowed for the client of a served run, which is supervised together with the server
_LISTEN_SECONDS = 0.5
_REQUEST_FILE = "request.json"
_SHARED_MEMORY = Path("/dev/shm")

RunRequest = harness.Request | TrafficRequest


@dataclass
class Built:
    folders: dict[str, Path]  # by step
    seconds: float = 0
    compiled: bool = False  # a compiler ran
    checksums: dict[str, dict[str, str]] = field(default_factory=dict)  # by step
    perplexities: dict[str, float] = field(default_factory=dict)  # by step, for the steps that measure one
    failure: Failure | None = None
    failed_entry: str | None = None
    analysis: CodeAnalysis | None = None

    def add(self, step: str, folder: Path) -> None:
        self.folders[step], self.checksums[step] = folder, checksums(folder)
        if (folder / PERPLEXITY_FILE).exists():
            self.perplexities[step] = json.loads((folder / PERPLEXITY_FILE).read_text())
        if (folder / ANALYSIS_FILE).exists():
            self.analysis = CodeAnalysis(**json.loads((folder / ANALYSIS_FILE).read_text()))

    def then(self, later: "Built") -> "Built":
        return replace(
            later,
            folders=self.folders | later.folders,
            seconds=self.seconds + later.seconds,
            compiled=self.compiled or later.compiled,
            checksums=self.checksums | later.checksums,
            perplexities=self.perplexities | later.perplexities,
        )


def already_built(cache: ArtifactCache, step: str, entry: str) -> Built | None:
    if not (folder := cache.find(entry)):
        return None
    (built := Built({})).add(step, folder)
    return built


@dataclass(frozen=True)
class Ran:
    report: harness.Report
    seconds: float
    host: str
    failure: Failure | None = None
    interference: float | None = None


class _StepFailedError(Exception):
    pass


@dataclass(frozen=True)
class Tasks:
    """Does the builds and runs of one trial on this machine."""

    backend: Backend
    cache: ArtifactCache
    log: Path
    devices: int
    memory_limit: int
    compile_timeout: float
    run_timeout: float
    granted: Sequence[str] = ()  # the only devices that it may use
    patience_seconds: float = 0  # how long a run waits for a quiet machine

    def build(self, steps: Mapping[str, BuildStep], given: Folders) -> Built:
        built = Built(dict(given))
        for entry, step in steps.items():
            try:
                with self.cache.lock(entry):
                    folder = self.cache.find(entry) or self._build(entry, step, built)
            except _StepFailedError:
                return replace(built, failed_entry=entry)
            except OSError as error:
                failure = Failure(Outcome.ENVIRONMENT, f"cannot build {entry}: {error}", blame=Blame.MACHINE)
                return replace(built, failure=failure)
            built.add(step.name, folder)
        return built

    def _build(self, entry: str, step: BuildStep, built: Built) -> Path:
        on_device = step.kind == "device"
        timeout = self.run_timeout if on_device else self.compile_timeout
        with self.cache.building(entry) as output, self._held(device=on_device, timed=False) as pinned:
            command = step.command(output, built.folders)
            ended = self._supervise(command, pinned, timeout, usable_memory_bytes())
            built.seconds += ended.seconds
            built.compiled |= step.kind == "compile"
            if not ended.succeeded:
                built.failure = self._explain(
                    command, ended, Outcome.COMPILE_ERROR if step.kind == "compile" else Outcome.UNKNOWN
                )
                raise _StepFailedError
        return self.cache.folder / entry

    def run(self, config: Config, folders: Folders, request: RunRequest) -> Ran:
        try:
            with ExitStack() as held:
                scratch = held.enter_context(scratch_folder())
                pinned = held.enter_context(self._held(device=True, timed=True))
                self._await_quiet()
                if isinstance(request, TrafficRequest):
                    return self._serve(config, folders, request, pinned, scratch)
                harness.write_json(scratch / _REQUEST_FILE, request)
                command = self.backend.run_command(config, folders, scratch / _REQUEST_FILE)
                return self._run(config, command, pinned, scratch, request)
        except (OSError, InputError) as error:
            failure = Failure(Outcome.ENVIRONMENT, f"cannot start the run: {error}", blame=Blame.MACHINE)
            return Ran(harness.Report(), 0, socket.gethostname(), failure=failure)

    def _serve(
        self, config: Config, folders: Folders, request: TrafficRequest, pinned: Mapping[str, str], scratch: Path
    ) -> Ran:
        score = known_score(self.cache, request.score_entry) if request.score_entry else None
        # The server writes into this entry, so it never counts as finished, and is the first to be pruned.
        servers_cache = entry_name("server", {"backend": self.backend.name})
        (servers_own := scratch / "server").mkdir()
        with reserved_port() as port, self.cache.using([servers_cache]):
            server = self.backend.server(config, folders, port, servers_own)
            assert server, "a served study is refused if its backend has no server"
            if name := server.cache_variable:
                server = replace(server, variables={**server.variables, name: str(self.cache.folder / servers_cache)})
            command = served_run(server, port, replace(request, quality_windows=()) if score else request, scratch)
            command = replace(command, shared_memory=_SHARED_MEMORY if _SHARED_MEMORY.is_dir() else None)
            ran = self._run(config, command, pinned, scratch, request)
        if request.score_entry and ran.report.perplexity:
            keep_score(self.cache, request.score_entry, ran.report.perplexity)
        report = replace(ran.report, perplexity=score or ran.report.perplexity)
        return replace(ran, report=report, seconds=ran.seconds - (report.compile_seconds or 0))

    def _run(
        self, config: Config, command: Command, pinned: Mapping[str, str], scratch: Path, request: RunRequest
    ) -> Ran:
        on_cpu, host_memory = self.backend.subject.device.is_cpu, usable_memory_bytes()
        held_to_limit, served = on_cpu and self.memory_limit <= host_memory, isinstance(request, TrafficRequest)
        timeout = self.run_timeout + (request.start_timeout if isinstance(request, TrafficRequest) else 0)
        client_bytes, meter = _CLIENT_BYTES * served, self._meter(pinned)
        ended = self._supervise(
            command, pinned, timeout, self.memory_limit + client_bytes if held_to_limit else host_memory, meter
        )
        seen = harness.Report(peak_bytes=max(ended.peak_bytes - client_bytes, 0) or None if on_cpu else None)
        ran = Ran(seen, ended.seconds, socket.gethostname(), interference=meter.share())
        if ended.stopped_by == "memory" and held_to_limit:
            return ran
        if not ended.succeeded:
            otherwise = _SERVED_EXITS.get(ended.code, Outcome.UNKNOWN) if served else Outcome.UNKNOWN
            seen = self.backend.read_server_log(config, seen, ended.output) if served else seen
            explain = functools.partial(self._explain, command, otherwise=otherwise)
            if isinstance(request, TrafficRequest) and ended.private_output:
                prompts = PromptTexts(arrival.text for arrival in request.arrivals)
                failure = explain_privately(ended, prompts, explain, self.backend.signatures, self.log)
            else:
                failure = explain(ended)
            return replace(ran, report=seen, failure=failure)
        try:
            read = Backend.read_report if served else type(self.backend).read_report
            report = read(self.backend, scratch / _REQUEST_FILE, ended.output)
        except (OSError, ValueError) as error:
            cause = self._diagnose(command, ended)  # wrappers swallow exit codes
            return replace(ran, failure=cause or Failure(Outcome.UNKNOWN, f"the run left no result: {error}"))
        report = self.backend.read_server_log(config, report, ended.output) if served else report
        report = replace(report, peak_bytes=report.peak_bytes or seen.peak_bytes)
        timed = meter.share(report.timed_from, report.timed_until)
        return replace(ran, report=report, interference=ran.interference if timed is None else timed)

    def _meter(self, pinned: Mapping[str, str]) -> Meter:
        if (device := self.backend.subject.device).is_cpu:
            return CpuMeter()
        variable = DEVICE_ACCESS["nvidia"].visible_devices
        ids = pinned.get(variable) or os.environ.get(variable) or ",".join(map(str, range(self.devices)))
        return AcceleratorMeter(ids if device.family == "nvidia" else None)

    def _await_quiet(self) -> None:
        """Waits for other work to leave the host's cores, or for the patience to run out."""
        deadline = time.monotonic() + self.patience_seconds
        while time.monotonic() < deadline:
            (meter := CpuMeter()).sample([])
            time.sleep(_LISTEN_SECONDS)
            meter.sample([])
            if (meter.share() or 0) <= interference_limit():
                return

    @contextmanager
    def _held(self, *, device: bool, timed: bool) -> Iterator[Mapping[str, str]]:
        """Yields the variables that pin a process to what is held."""
        wanted = self.backend.subject.device
        if wanted.is_cpu or not device:
            with hold_cpu(alone=timed):
                yield {}
        else:
            usable = among_chosen(wanted.family, self.granted) if self.granted else self.backend.probe().devices
            with hold_devices(wanted.family, usable, self.devices) as ids:
                yield self.backend.pin(ids)

    def _supervise(
        self, command: Command, pinned: Mapping[str, str], timeout: float, memory_bytes: int, meter: Meter | None = None
    ) -> Exit:
        active = activation(self.backend.subject.python, command.variables) if self.backend.uses_python else {}
        pinned_command = replace(command, variables={**command.variables, **active, **pinned})
        return supervise(pinned_command, self.log, timeout, memory_bytes, meter)

    def _diagnose(self, command: Command, ended: Exit) -> Failure | None:
        words = [*map(str, command.arguments), *" ".join(filter(None, command.variables.values())).split()]
        options = {word.partition("=")[0] for word in words}
        return diagnose_text(ended.output, [*self.backend.signatures, *all_signatures()], options)

    def _explain(self, command: Command, ended: Exit, otherwise: Outcome) -> Failure:
        cause = self._cause(command, ended, otherwise)
        # Some engines kill themselves after they run out of device memory.
        return replace(cause, is_accident=ended.was_killed and cause.kind != Outcome.DEVICE_OOM)

    def _cause(self, command: Command, ended: Exit, otherwise: Outcome) -> Failure:
        found = self._diagnose(command, ended)
        if found and (found.kind == Outcome.DEVICE_OOM or not ended.stopped_by):  # one rank's OOM hangs the others
            return found
        if ended.stopped_by == "deadline":
            return Failure(Outcome.TIMEOUT, f"stopped after {format_duration(ended.seconds)}", "raise `timeouts`")
        if ended.stopped_by == "memory":
            return Failure(Outcome.HOST_OOM, f"stopped at {format_size(ended.peak_bytes)} of host memory")
        if ended.code in (-signal.SIGKILL, _SHELL_SIGNALS + signal.SIGKILL):
            return Failure(Outcome.HOST_OOM, "killed from outside, as the system does when memory runs out")
        if ended.code < 0 or ended.code - _SHELL_SIGNALS in (signal.SIGABRT, signal.SIGSEGV):
            return Failure(Outcome.CRASH, f"ended by a signal: {signal.strsignal(abs(ended.code) % _SHELL_SIGNALS)}")
        lines = ended.output.strip().splitlines()
        return Failure(otherwise, lines[-1].strip()[:400] if lines else f"exit code {ended.code}, and no output")
