"""Reads a server's own counters from `/metrics`, in Prometheus' text format."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace

from compile_backends.base.deployment import Counters
from compile_backends.harness import Report
from tuner.measure.traffic.http import Endpoint

# prometheus_client's parser takes 3.3 MiB, and the client already uses 31 of the 32 that it is allowed.
_SAMPLE = re.compile(r"^([A-Za-z_:][\w:]*)(?:\{.*\})? +(\S+)", re.MULTILINE)


def read_counters(endpoint: Endpoint) -> dict[str, float]:
    """Each metric's value, summed over its labels. Empty if the server has none."""
    status, body = endpoint.fetch("/metrics")
    totals: dict[str, float] = {}
    for name, value in _SAMPLE.findall(body.decode(errors="replace")) if status == 200 else ():
        with contextlib.suppress(ValueError):
            totals[name] = totals.get(name, 0) + float(value)
    return totals


def with_counters(report: Report, names: Counters, before: Mapping[str, float], after: Mapping[str, float]) -> Report:
    """The report with what the server counted between the two readings."""
    grown = {name: after[name] - before[name] for name in before.keys() & after.keys()}
    reused, looked_up = grown.get(names.reused_tokens), grown.get(names.prompt_tokens)
    hit_rate = reused / looked_up if reused is not None and looked_up else None
    return replace(report, preemptions=grown.get(names.preemptions), prefix_hit_rate=hit_rate)
