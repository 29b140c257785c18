"""What the benchmarks of exports share: their options, their traffic, and how to start one."""

import argparse
import sys
from pathlib import Path

from compile_backends.base.deployment import Server
from search_spaces.model.source import find_model
from search_spaces.units import parse_duration
from search_spaces.workload import Workload
from tuner.measure.traffic.request import TrafficRequest
from tuner.traces.served import resolve_traffic


def parser_with_traffic(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trace", default="examples/requests.jsonl")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--first-token", type=parse_duration, default="2s")
    parser.add_argument("--each-token", type=parse_duration, default="100ms")
    return parser


def traffic_of(options: argparse.Namespace) -> tuple[TrafficRequest, int]:
    """The request, and the size of the model's vocabulary."""
    model = find_model(options.model, Path.cwd())
    traffic, _ = resolve_traffic(Workload(trace=options.trace), Path.cwd(), model, seed=0)
    return TrafficRequest(traffic.arrivals, options.first_token, options.each_token), model.config["vocab_size"]


def server_of(export: Path, port: int, vocabulary: int | None = None) -> Server:
    """An export of the `server` backend has a script, and ours has `run.py`."""
    if (script := export.absolute() / "serve.sh").exists():
        return Server(["env", f"PORT={port}", script], vocabulary=vocabulary)
    return Server([sys.executable, export / "run.py", "serve", "--port", str(port)], vocabulary=vocabulary)
