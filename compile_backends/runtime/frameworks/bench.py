"""The `run.py` of an export that is served by a vendor's server. It only repeats the trial's measurement."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from compile_backends import harness
from compile_backends.runtime.serving.integrity import check_files, read_config


def run_bench(folder: Path, measure: Callable[[dict[str, Any], harness.Request], harness.Report]) -> None:
    """Verifies the export's files, sets its variables, and calls `measure` with its config.json."""
    parser = argparse.ArgumentParser(description="Repeats the trial's measurement. README.md says how to serve.")
    parser.add_argument("command", choices=["bench"])
    parser.parse_args()
    config = read_config(folder)
    harness.adopt_variables(config["variables"])
    check_files(folder)
    report = measure(config, harness.Request(**config["request"]))
    print(json.dumps({name: value for name, value in asdict(report).items() if value is not None}))
