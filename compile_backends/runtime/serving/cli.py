"""The commands of an export's `run.py`. Each imports only what it needs, so `bench` takes a trial's memory."""

import argparse
import importlib
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from compile_backends import harness
from compile_backends.runtime.serving.access import API_KEY_VARIABLE, NO_KEY_VARIABLE, read_keys
from compile_backends.runtime.serving.engine import Capacity, Engine
from compile_backends.runtime.serving.integrity import check_files, read_config

PORT = 8000


def main(folder: Path, engine_module: str) -> None:
    """`engine_module` is imported once the files are checked and the variables set."""
    arguments, config = _parser().parse_args(), read_config(folder)
    harness.adopt_variables(config.get("variables", {}))
    serving = config["serving"]
    tuned = Capacity(serving["batch_size"], serving["max_context"])

    def load(capacity: Capacity = tuned) -> Engine:
        engine: Engine = importlib.import_module(engine_module).load(folder, config, capacity)
        return engine

    try:
        if config["checksums"]:
            check_files(folder)
        if arguments.command == "bench":
            report = load().bench(harness.Request(**config["request"]))
            print(json.dumps({name: value for name, value in asdict(report).items() if value is not None}))
        elif arguments.command == "generate":
            from compile_backends.runtime.serving.generate import generate

            generate(folder, serving, load, arguments.prompt, arguments.max_tokens)
        else:
            from compile_backends.runtime.serving.server import serve

            keys = read_keys(arguments.keys)
            serve(folder, config, load, keys, host=arguments.host, port=arguments.port, max_queue=arguments.max_queue)
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Runs the tuned model.")
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser("generate", help="print the greedy completion of a prompt")
    generate.add_argument("prompt")
    generate.add_argument("--max-tokens", type=_whole_number(1), default=32, help="default: %(default)s")
    commands.add_parser("bench", help="measure the study's workload, and print the result as JSON")
    serve = commands.add_parser("serve", help="serve the OpenAI API")
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help=f"default: %(default)s, this machine alone; any other needs a key, or {NO_KEY_VARIABLE}=1",
    )
    serve.add_argument("--port", type=_whole_number(0, 65535), default=PORT, help="default: %(default)s; 0: any")
    serve.add_argument(
        "--api-key",
        dest="keys",
        metavar="KEY",
        nargs="+",
        action="extend",
        help=f"the keys that clients may send; default: the lines of ${API_KEY_VARIABLE}, which other users cannot see",
    )
    serve.add_argument(
        "--max-queue",
        type=_whole_number(0),
        default=64,
        help="completions that may wait beyond the batch; default: %(default)s",
    )
    return parser


def _whole_number(low: int, high: int | None = None) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or int(text) < low or (high and int(text) > high):
            raise argparse.ArgumentTypeError(f"must be a whole number from {low}" + (f" to {high}" if high else " up"))
        return int(text)

    return read
