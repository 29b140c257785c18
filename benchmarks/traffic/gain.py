"""What a study of another project's server gains over that server's plain command, on requests that it never saw.

    python -m benchmarks.traffic.gain llama-cpp model-f16.gguf --programs llama.cpp/build/bin
    python -m benchmarks.traffic.gain vllm HuggingFaceTB/SmolLM2-360M-Instruct --programs /opt/vllm/bin

Each takes the study's 30 minutes and about 5 more, on an otherwise idle machine. The study has the recommended space
and the default quality gate. Its requests are chats about passages of Python's manual. The plain command and the export
are then measured in turns with `tuner measure`, on chats about other passages.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import yaml

from compile_backends.vllm.start.launch import PRIVATE
from tuner.measure.traffic.command import reserved_port
from tuner.measure.traffic.http import Endpoint
from tuner.workers.supervisor import Guard

_TUNER = [sys.executable, "-P", "-m", "tuner"]
_LIMITS = {"time_to_first_token": "5s", "time_per_output_token": "400ms"}
_TASKS = ("Summarize this", "Explain this to a beginner", "Ask three questions about this", "Give an example for this")
_REQUESTS = 380
_PASSAGE_WORDS = (10, 40)
_REPLY_TOKENS = (16, 48)
_START_SECONDS = 900


def write_traces(searched: Path, unseen: Path) -> None:
    generator = random.Random(0)
    paragraphs = {" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n")}
    passages = sorted(each for each in paragraphs if each[:1].isupper() and each.count(" ") >= _PASSAGE_WORDS[0])
    generator.shuffle(passages)
    for file, own in ((searched, passages[::2]), (unseen, passages[1::2])):
        rows = []
        for passage in own[:_REQUESTS]:
            words = " ".join(passage.split()[: _PASSAGE_WORDS[1]])
            message = {"role": "user", "content": f"{generator.choice(_TASKS)}: {words}"}
            rows.append(json.dumps({"messages": [message], "max_tokens": generator.randint(*_REPLY_TOKENS)}))
        file.write_text("\n".join(rows) + "\n")


def plain_command(options: argparse.Namespace, port: int) -> list[str]:
    """vLLM needs the size of its cache, or it takes nearly all of the host's memory."""
    address = ["--host", "127.0.0.1", "--port", str(port)]
    if options.backend == "vllm":
        return [str(options.programs / "vllm"), "serve", options.model, "--kv-cache-memory-bytes", "4G", *address]
    return [str(options.programs / "llama-server"), "--model", options.model, "--offline", *address]


def capacity(options: argparse.Namespace, folder: Path, side: str) -> float:
    with reserved_port() as port, Guard() as guard, (folder / f"{side}.log").open("ab") as log:
        programs = {"LLAMA_SERVER": options.programs / "llama-server", "PYTHON": options.programs / "python"}
        offline = {**PRIVATE, "HF_HUB_OFFLINE": "1", "VLLM_TARGET_DEVICE": "cpu", "PORT": str(port)}
        variables = {**os.environ, **offline, **{name: str(path) for name, path in programs.items()}}
        variables["PATH"] = f"{options.programs}{os.pathsep}{variables['PATH']}"
        command = plain_command(options, port) if side == "plain" else [str(folder / "export/serve.sh")]
        server = guard.start(command, variables, Path("/dev/shm"), stdout=log, stderr=log)
        deadline = time.monotonic() + _START_SECONDS
        while Endpoint.of_own_server(port).fetch("/health")[0] != 200:
            assert server.poll() is None, f"the {side} server has ended"
            assert time.monotonic() < deadline, f"the {side} server did not start"
            time.sleep(1)
        arguments = [f"http://127.0.0.1:{port}", folder / "unseen.yaml", "--time", options.measure_time, "--json"]
        measured = json.loads(
            subprocess.run([*_TUNER, "measure", *arguments], stdout=subprocess.PIPE, check=False).stdout
        )
    print(f"{side}: {measured['capacity']} requests a second; loads {measured['loads']}", flush=True)
    return measured["capacity"] or 0


def run_study(options: argparse.Namespace, folder: Path) -> None:
    write_traces(folder / "searched.jsonl", folder / "unseen.jsonl")
    where = {"python": options.programs / "python"} if options.backend == "vllm" else {"bin": options.programs}
    study = {
        "name": "gain",
        "model": options.model,
        "backend": {"name": options.backend, **{key: str(path) for key, path in where.items()}},
        "workload": {"trace": "searched.jsonl"},
        "limits": _LIMITS,
        "budget": {"time": options.time},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    (folder / "unseen.yaml").write_text(yaml.safe_dump({"workload": {"trace": "unseen.jsonl"}, "limits": _LIMITS}))
    os.environ["TUNER_HOME"] = str(folder / "home")
    started = time.monotonic()
    subprocess.run([*_TUNER, "run", folder / "study.yaml"], check=True)
    print(f"The study took {time.monotonic() - started:.0f} s of its {options.time}.", flush=True)
    subprocess.run([*_TUNER, "export", "gain", "--out", folder / "export"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backend", choices=["llama-cpp", "vllm"])
    parser.add_argument("model", help="a Hub id, or a whole path")
    parser.add_argument("--programs", type=Path, required=True, help="the whole path of the engine's programs")
    parser.add_argument("--time", default="30m")
    parser.add_argument("--measure-time", default="3m")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the study. If that has one, it is only measured")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.keep or Path(scratch)).absolute()).mkdir(exist_ok=True)
        if not (folder / "export").exists():
            run_study(options, folder)
        readings: dict[str, list[float]] = {"plain": [], "tuned": []}
        for turn in range(options.rounds):
            for side in sorted(readings, reverse=bool(turn % 2)):
                readings[side].append(capacity(options, folder, side))
    if options.rounds:
        plain, tuned = (statistics.median(each) for each in readings.values())
        print(f"{tuned:.3g} against {plain:.3g} requests a second" + (f": {tuned / plain:.2f} times" if plain else ""))


if __name__ == "__main__":
    main()
