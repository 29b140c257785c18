"""What every compile, score and run gives. Nothing is run, and the figures are made up.

A reading depends on the config and on how often that config has run, so it does not move when other runs do.
"""

import json
import math
import random
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

MIB = 1 << 20
WEIGHT_BYTES = {"fp16": 400 * MIB, "fp8": 200 * MIB, "nf4": 100 * MIB}
_SPEEDUPS = {"fp16": 1.0, "fp8": 1.4, "nf4": 1.9}
_PERPLEXITIES = {"fp16": 10.0, "fp8": 10.2, "nf4": 11.5}
_BEST_TILE, _WIDEST_TILE = 4, 16  # any wider tile builds the same binary


@dataclass(frozen=True)
class Reading:
    """How a process ended."""

    seconds: float = 2.0
    code: int = 0
    output: str = ""
    stopped_by: str | None = None
    interference: float = 0.0
    report: Mapping[str, object] | None = None


_FAILED_RUNS = {
    "oom": Reading(code=1, output="recorded: out of memory"),
    "crash": Reading(code=-11),
    "hang": Reading(seconds=600, code=-9, stopped_by="deadline"),
    "driver": Reading(code=1, output="recorded: no driver"),
    "unknown": Reading(code=7, output="something odd happened"),
    "silent": Reading(),
}
_FAILED_FIRST_RUNS = {"busy": Reading(code=1, output="recorded: the device is in use"), "killed": Reading(code=-9)}
FAULTS = (*_FAILED_RUNS, *_FAILED_FIRST_RUNS, "compile", "score", "nan", "later")


@dataclass(frozen=True)
class Conditions:
    """The machine's state during one command. Runs are counted from 0."""

    noise: float = 0.01
    speed: float = 1.0
    luck: Mapping[str, float] = field(default_factory=dict)  # `tile=2`: a factor on such configs' first readings
    disturbed: Collection[int] = ()  # the runs that other work takes a share of
    slowed: Collection[int] = ()  # the runs that are slow for no cause that a meter sees
    interrupted: int | None = None  # the run during which the user presses Ctrl-C
    perplexity: float = 1.0  # a factor on the perplexity of quantized formats
    fault: str | None = None  # that every config has


def cache_bytes(batch_size):
    return 32 * MIB * batch_size


class Readings:
    def __init__(self):
        self._runs_of_config = Counter()
        self.begin(Conditions())

    def begin(self, conditions):
        self._conditions = conditions
        self._runs = 0

    def compile(self, settings):
        if settings.get("fault") == "compile":
            return Reading(code=1, output="error: cannot legalize the tile")
        module = _config(settings) | {"tile": min(int(settings.get("tile", 1)), _WIDEST_TILE)}
        Path(settings["out"], "module.json").write_text(json.dumps(module))
        return Reading(seconds=6.0)

    def score(self, settings):
        if settings.get("fault") == "score":
            return Reading(code=1, output="the scorer gave up")
        Path(settings["out"], "perplexity.json").write_text(json.dumps(self._perplexity(settings)))
        return Reading(seconds=3.0)

    def run(self, settings):
        """Full batches. Without a `request`, it is a user's own program, which prints its figures."""
        reading = self._batches(_config(settings))
        if not reading.report:
            return reading
        if "request" not in settings:
            return replace(reading, output=json.dumps({**reading.report, "perplexity": self._perplexity(settings)}))
        bound = json.loads(Path(settings["request"]).read_text())["give_up_below"] or 0
        if reading.report["throughput"] < bound:
            return replace(reading, report={"throughput_bound": bound, "peak_bytes": reading.report["peak_bytes"]})
        return reading

    def serve(self, settings, request):
        """The report of the load's client. Every config gives the same replies."""
        exam = getattr(request, "exam", None)
        reading = Reading(report={"notes": []}) if exam and request.is_only_exam else self._load(settings, request)
        if not exam or not reading.report or "throughput_bound" in reading.report:
            return reading
        answers = [{"content": "It is so."}] * len(exam.questions)
        return replace(reading, report=reading.report | {"exam": {"seconds": 0, "answers": answers}})

    def _load(self, settings, request):
        """For a queue whose waits grow with the load."""
        reading = self._batches(_config(settings))
        if not (batches := reading.report):
            return reading
        tokens = sum(arrival.output_tokens for arrival in request.arrivals) / len(request.arrivals)
        first, each = batches["time_to_first_token"], batches["time_per_output_token"]
        load = min(0.9, 1 - first / (request.time_to_first_token or math.inf))
        holds = load > 0 and each <= (request.time_per_output_token or math.inf)
        capacity = round(load * batches["throughput"] / tokens, 4) if holds else 0
        attainment = 0.97 if holds else 0.4
        figures = {
            "attainment": attainment,
            "time_to_first_token": round(0.9 * first / (1 - load), 4) if holds else first,
            "time_per_output_token": each,
        }
        report = figures | {"attainment_low": attainment - 0.03, "attainment_high": attainment + 0.02}
        report["loads"] = [{"rate": capacity, **figures, "requests": 200 if request.confirm else 50}]
        if holds and capacity * tokens < (request.give_up_below or 0):
            report = {"throughput_bound": capacity * tokens}
        elif holds:
            report |= {"capacity": capacity, "throughput": capacity * tokens, "prefix_hit_rate": 0.25}
        if request.quality_windows and "throughput_bound" not in report and settings.get("fault") != "score":
            report["perplexity"] = self._perplexity(settings)
        output = "Available KV cache memory: 18.00 GiB\nGPU KV cache size: 23,296 tokens\ntorch.compile took 4 s"
        seconds = 10 * reading.seconds * (2 if request.confirm else 1)
        return replace(reading, seconds=seconds, output=output, report=report | {"peak_bytes": batches["peak_bytes"]})

    def _batches(self, config):
        conditions, number = self._conditions, self._runs
        self._runs += 1
        if number == conditions.interrupted:
            raise KeyboardInterrupt
        key = json.dumps(config)
        earlier = self._runs_of_config[key]
        self._runs_of_config[key] += 1
        if failure := _failure(conditions.fault or config["fault"], earlier):
            return failure
        speed = _true_speed(config) * conditions.speed
        speed *= random.Random(f"{key} {earlier}").lognormvariate(0, conditions.noise)
        for name, value in config.items():
            speed *= 1 if earlier else conditions.luck.get(f"{name}={value}", 1)
        interference = 0.4 if number in conditions.disturbed else 0.0
        speed *= (1 - interference) * (0.6 if number in conditions.slowed else 1)
        step_seconds = config["batch_size"] / speed
        peak = WEIGHT_BYTES[config["dtype"]] // config["tp_degree"] + cache_bytes(config["batch_size"]) + 90 * MIB
        report = {
            "throughput": round(speed, 3),
            "peak_bytes": peak,
            "time_to_first_token": round(8 * step_seconds, 4),
            "time_per_output_token": round(step_seconds, 5),
        }
        seconds = round(1 + 40 * config["batch_size"] / _true_speed(config), 2)
        return Reading(seconds=seconds, interference=interference, report=report)

    def _perplexity(self, settings):
        if settings.get("fault") == "nan":
            return math.nan
        dtype = _config(settings)["dtype"]
        return _PERPLEXITIES[dtype] * (1 if dtype == "fp16" else self._conditions.perplexity)


def _config(settings):
    """The settings that readings depend on, by our names or by vLLM's."""
    dtype = settings.get("quantization") or settings.get("dtype", "")
    return {
        "dtype": next((name for name in WEIGHT_BYTES if dtype.startswith(name)), "fp16"),
        "batch_size": int(settings.get("batch_size") or settings.get("max-num-seqs") or 1),
        "tile": int(settings.get("tile", 1)),
        "tp_degree": int(settings.get("tp_degree", 1)),
        "fault": settings.get("fault", "none"),
    }


def _failure(fault, earlier_runs):
    if fault == "later" and earlier_runs:
        return _FAILED_RUNS["crash"]
    return _FAILED_RUNS.get(fault) or (None if earlier_runs else _FAILED_FIRST_RUNS.get(fault))


def _true_speed(config):
    tiling = 1.3 / (1 + 0.15 * math.log2(config["tile"] / _BEST_TILE) ** 2)
    failing_later = 1.2 if config["fault"] == "later" else 1  # so that it leads until it is confirmed
    scaling = config["batch_size"] ** 0.7 * config["tp_degree"] ** 0.8
    return 50 * _SPEEDUPS[config["dtype"]] * scaling * tiling * failing_later
