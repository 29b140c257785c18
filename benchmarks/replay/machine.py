"""Puts the readings and a simulated clock in place of processes, Ray, threads and time.

This is the only file of the replay that knows the product's internals. It finds them by name, in whichever module they
are, so a move costs nothing. After a rename, give both names until no revision of interest has the old one.
"""

import importlib
import json
import pickle
import pkgutil
import sys
import time
from concurrent import futures
from pathlib import Path

import yaml

from benchmarks.replay.readings import Reading, Readings

_PACKAGES = ("tuner", "storage")


class Clock:
    """Stands for the module `time`. It moves only when a process runs or the product sleeps."""

    def __init__(self):
        self._now = 1000.0

    def monotonic(self):
        return self._now

    def sleep(self, seconds):
        self._now += seconds

    def __getattr__(self, name):
        return getattr(time, name)


class _AtOnce(futures.Executor):
    def __init__(self, *_):
        pass

    def submit(self, function, /, *arguments):
        future = futures.Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


def _oldest_first(waiting, *_):
    oldest, *others = waiting
    return {oldest}, set(others)


class Machine:
    def __init__(self):
        self.reset()
        for package in map(importlib.import_module, _PACKAGES):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
        self._clock, self._exit = Clock(), _find("Exit")
        _replace(time, self._clock)
        _replace(futures.ThreadPoolExecutor, _AtOnce)
        _replace(futures.wait, _oldest_first)
        _replace(_find("supervise"), self._supervise)
        _find("Meter").share = lambda meter, *_: getattr(meter, "replayed", 0.0)
        site = _find("LocalSite")
        site.start = lambda _: None
        site.perform = lambda _, work: _sent(_sent(work)())

    def reset(self):
        self.readings = Readings()
        self.started = []  # a line for each process

    def _supervise(self, command, log, timeout, memory_bytes, meter=None):
        reading = self._read(command)
        self._clock.sleep(reading.seconds)
        if meter:
            meter.replayed = reading.interference
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as file:
            print(reading.output, file=file)
        ending = {"code": reading.code, "stopped_by": reading.stopped_by, "output": reading.output}
        return self._exit(seconds=reading.seconds, peak_bytes=0, **ending)

    def _read(self, command):
        words = [str(word) for word in command.arguments]
        job = next((word for word in words if word.endswith(".pickle")), None)  # that of the load's client
        words = words[words.index(job) + 1 :] if job else words
        settings = dict(word.removeprefix("--").split("=", 1) for word in words if "=" in word)
        if "--config" in words:
            settings |= (options := yaml.safe_load(Path(words[words.index("--config") + 1]).read_text()))
            words += [f"{name}: {value}" for name, value in options.items()]
        self.started.append(" ".join([*words, *(f"{n}={value}" for n, value in sorted(command.variables.items()))]))
        if job:
            request = pickle.loads(Path(job).read_bytes())[0]
            self.started[-1] += f" seed={request.seed} confirm={request.confirm} give_up_below={request.give_up_below}"
            reading = self.readings.serve(settings, request)
        else:
            reading = getattr(self.readings, words[1])(settings) if words[1:] else Reading()
        if request_file := settings.get("request"):
            self.started[-1] += f" {Path(request_file).read_text()}"
        if reading.report and (beside := job or request_file):
            Path(beside).with_name("report.json").write_text(json.dumps(reading.report))
        return reading


def _sent(value):
    """As Ray hands it from one process to another."""
    return pickle.loads(pickle.dumps(value))


def _modules():
    return [module for name, module in sys.modules.items() if name.partition(".")[0] in _PACKAGES]


def _find(*names):
    for module in _modules():
        for name in names:
            if getattr(found := vars(module).get(name), "__module__", None) == module.__name__:
                return found
    raise LookupError(f"the product has no {' or '.join(names)}; give its new name in {__file__}")


def _replace(real, stand_in):
    for module in _modules():
        vars(module).update({name: stand_in for name, value in vars(module).items() if value is real})
