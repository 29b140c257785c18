"""The commands of an export's `run.py`."""

import argparse
import contextlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from compile_backends import harness
from compile_backends.iree.runtime.devices import check_hardware
from compile_backends.iree_module.runtime.call import CallSettings, file_of
from compile_backends.iree_module.runtime.loaded_function import LoadedFunction, MismatchError
from compile_backends.runtime.serving.integrity import check_files, read_config


def _with_absolute_path(text: str) -> str:
    return text.replace(file, str(Path(file).absolute())) if (file := file_of(text)) else text


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description="Runs the tuned module.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("bench", help="repeat the trial's measurement, and print the result as JSON")
    call = commands.add_parser("call", help="call the function once, and save its outputs")
    call.add_argument("inputs", nargs="*", help="such as @array.npy or 4xf32=1,2,3,4; default: the study's")
    call.add_argument("--out", type=Path, default=Path("outputs.npz"))
    arguments = parser.parse_args()
    config = read_config(folder)
    harness.adopt_variables(config["variables"])
    check_files(folder)
    job = CallSettings(**config["job"])
    check_hardware(config["compiled_for"], job.driver, job.devices)
    if arguments.command == "call" and arguments.inputs:
        job = replace(job, inputs=[_with_absolute_path(text) for text in arguments.inputs])
    try:
        with contextlib.chdir(folder):
            function = LoadedFunction(job)
        if arguments.command == "call":
            np.savez(arguments.out, *function.outputs())
            return
    except MismatchError as error:
        sys.exit(str(error))
    report = harness.measure_calls(
        harness.Request(**config["request"]), function.call, job.tokens_per_call, function.peak_bytes
    )
    print(json.dumps({"throughput": report.throughput, "peak_bytes": report.peak_bytes, "rounds": report.rounds}))
