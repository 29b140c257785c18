"""What a worker does: build into the cache, or run. It holds no state and never sees the database."""

import contextlib
import functools
import json
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from compile_backends.base.command import Command, activation
from compile_backends.base.interface import ANALYSIS_FILE, PERPLEXITY_FILE, Backend, BuildStep, Folders
from compile_backends.base.outcome import Blame, Failure, Outcome
from compile_backends.base.signature import Signature
from compile_backends.devices.visibility import DEVICE_ACCESS, among_chosen
from compile_backends.harness import Report
from compile_backends.registry import all_signatures
from compile_backends.runtime.code_analysis import CodeAnalysis
from search_spaces.errors import InputError
from search_spaces.knobs import Config
from search_spaces.machine import usable_memory_bytes
from search_spaces.privacy.private_files import append_privately
from search_spaces.privacy.prompt_texts import PromptTexts
from search_spaces.units import format_duration, format_size
from storage.artifact_cache import ArtifactCache, checksums
from storage.settings import interference_limit
from tuner.diagnosis.classifier import diagnose_text
from tuner.measure.interference import AcceleratorMeter, CpuMeter, Meter
from tuner.measure.method import PreparedRun, Workplace
from tuner.measure.methods import prepare
from tuner.measure.private_output import OWN_WORDS
from tuner.measure.stage import announcing
from tuner.study.safe_quotes import safe_error, safe_evidence, safe_frame
from tuner.workers.device_lock import hold_cpu, hold_devices
from tuner.workers.scratch import scratch_folder
from tuner.workers.supervisor import Exit, supervise

_SHELL_SIGNALS = 128  # a shell exits with this plus the signal that ended its command
_LISTEN_SECONDS = 0.5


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
    report: Report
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

    def run(self, config: Config, folders: Folders, request: object) -> Ran:
        """`request` is one that the study's method has made."""
        try:
            with ExitStack() as held:
                scratch = held.enter_context(scratch_folder())
                pinned = held.enter_context(self._held(device=True, timed=True))
                self._await_quiet()
                place = Workplace(self.backend, config, folders, scratch, self.cache)
                variables = {**pinned, **held.enter_context(announcing(self.log))}
                ran = self._run(held.enter_context(prepare(place, request)), variables)
                return replace(ran, seconds=ran.seconds - (ran.report.compile_seconds or 0))
        except (OSError, InputError) as error:
            failure = Failure(Outcome.ENVIRONMENT, f"cannot start the run: {error}", blame=Blame.MACHINE)
            return Ran(Report(), 0, socket.gethostname(), failure=failure)

    def _run(self, run: PreparedRun, pinned: Mapping[str, str]) -> Ran:
        on_cpu, host_memory = self.backend.subject.device.is_cpu, usable_memory_bytes()
        is_held_to_limit = run.is_timed and on_cpu and self.memory_limit <= host_memory
        allowed_bytes = self.memory_limit + run.extra_bytes if is_held_to_limit else host_memory
        meter = self._meter(pinned)
        ended = self._supervise(run.command, pinned, self.run_timeout + run.extra_seconds, allowed_bytes, meter)
        seen = Report(peak_bytes=max(ended.peak_bytes - run.extra_bytes, 0) or None if on_cpu else None)
        ran = Ran(seen, ended.seconds, socket.gethostname(), interference=meter.share())
        if ended.stopped_by == "memory" and is_held_to_limit:
            return ran
        if not ended.succeeded:
            return replace(ran, report=run.after_failure(seen, ended.output), failure=self._failure_of(run, ended))
        try:
            report = run.read_report(ended.output)
        except (OSError, ValueError) as error:
            cause = self._diagnose(run.command, ended)  # wrappers swallow exit codes
            return replace(ran, failure=cause or Failure(Outcome.UNKNOWN, f"the run left no result: {error}"))
        report = replace(report, peak_bytes=report.peak_bytes or seen.peak_bytes)
        timed = meter.share(report.timed_from, report.timed_until)
        return replace(ran, report=report, interference=ran.interference if timed is None else timed)

    def _failure_of(self, run: PreparedRun, ended: Exit) -> Failure:
        explain = functools.partial(self._explain, run.command, otherwise=run.outcomes.get(ended.code, Outcome.UNKNOWN))
        if not ended.private_output:
            return explain(ended)
        return explain_privately(ended, PromptTexts.of(run.arrivals), explain, self.backend.signatures, self.log)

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


# Explains a failure from output that may quote users' prompts, without passing that output on.

_OUTLINE_LINES = 60


def explain_privately(
    ended: Exit, prompts: PromptTexts, explain: Callable[[Exit], Failure], signatures: Sequence[Signature], log: Path
) -> Failure:
    """`explain` finds the cause in a process's output, and `signatures` are the backend's own.

    An outline of the failure is appended to `log`.
    """
    heard = prompts.without_quotes(ended.private_output)  # a prompt about an error is not that error
    lines = heard.split("\n")
    errors = [error for line in lines if (error := safe_error(line, prompts))]
    verdicts = [line.removeprefix(OWN_WORDS) for line in lines if line.startswith(OWN_WORDS)]
    ending = "; ".join([*(verdict for verdict in verdicts[-1:] if verdict not in prompts), *errors[-1:]])

    failure = explain(replace(ended, output=f"{ended.output}\n{heard}\n{ending or f'exit code {ended.code}'}"))
    without_server = explain(replace(ended, output=f"{ended.output}\n{ending or f'exit code {ended.code}'}"))
    if failure != without_server:
        failure = replace(failure, evidence=safe_evidence(failure.evidence, prompts, signatures), correction="")

    outline = [part for line in lines if (part := safe_frame(line, prompts) or safe_error(line, prompts))]
    text = "".join(f"{line}\n" for line in (*outline[-_OUTLINE_LINES:], *dict.fromkeys([failure.evidence, ending])))
    with contextlib.suppress(OSError), append_privately(log) as file:
        file.write(f"[An outline of the failure:]\n{text}".encode(errors="replace"))
    return failure
