"""What a study of another project's server gains over that server's plain command, on requests that it never saw.

    python -m benchmarks.traffic.gain llama-cpp model-f16.gguf --programs llama.cpp/build/bin
    python -m benchmarks.traffic.gain vllm HuggingFaceTB/SmolLM2-360M-Instruct --programs /opt/vllm/bin

Each takes the study's 30 minutes and up to an hour more, on an otherwise idle machine. The study has the recommended
space and the default quality gate. Its requests are chats about passages of Python's manual. The plain command and the
export then take turns at loads of chats about other passages, from a client that shares no code with the tuner's.
"""

import argparse
import contextlib
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from pydoc_data.topics import topics

import yaml

from compile_backends.vllm.start.launch import PRIVATE
from tuner.measure.traffic.command import reserved_port
from tuner.measure.traffic.http import Endpoint
from tuner.workers.supervisor import Guard

_TUNER = [sys.executable, "-P", "-m", "tuner"]
_FIRST_TOKEN_SECONDS = 5
_EACH_TOKEN_SECONDS = 0.4
_LIMITS = {"time_to_first_token": f"{_FIRST_TOKEN_SECONDS}s", "time_per_output_token": f"{_EACH_TOKEN_SECONDS}s"}
_OPENINGS = ("Please:", "Kindly:", "Now:", "Next:", "Then:")  # one for each load, to keep it out of the prefix cache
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


@contextlib.contextmanager
def serving(options: argparse.Namespace, folder: Path, side: str) -> Iterator[int]:
    """Yields the port."""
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
        yield port


def strain(port: int, request: dict, due: float) -> float:
    """The larger of the request's two latencies, each as a share of its limit."""
    body = json.dumps(request | {"stream": True, "ignore_eos": True}).encode()
    url, headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=300) as reply:
        choices = (json.loads(line[6:])["choices"] for line in reply if line.startswith(b"data: {"))
        times = [
            time.monotonic()
            for each in choices
            if each and (each[0]["delta"].get("content") or each[0].get("finish_reason"))
        ]
    each_token = (times[-1] - times[0]) / (request["max_tokens"] - 1)
    return max((times[0] - due) / _FIRST_TOKEN_SECONDS, each_token / _EACH_TOKEN_SECONDS)


def load(port: int, requests: list[dict], rate: float) -> Generator[None, None, list[float]]:
    """The strains under Poisson arrivals, with the same pauses at every rate.

    Whenever the server is idle, this yields in place of waiting, which leaves every queue as it would have been.
    """
    generator = random.Random(0)
    pauses = [generator.expovariate(1) for _ in requests]
    with ThreadPoolExecutor(len(requests)) as pool:
        sent, due = [], time.monotonic()
        for request, pause in zip(requests, pauses, strict=True):
            due += pause / statistics.fmean(pauses) / rate
            if not wait(sent, max(due - time.monotonic(), 0)).not_done:
                yield
                due = time.monotonic()
            sent.append(pool.submit(strain, port, request, due))
    return sorted(each.result() for each in sent)


def capacity(side: str, port: int, requests: list[dict], rate: float, step: float) -> Generator[None, None, float]:
    """The rate at which the strain's 95th percentile is 1, between a load that passes and one that fails."""
    passed = failed = None  # each a rate and its percentile
    strain(port, opened(requests[0], "First:"), time.monotonic())  # to warm it up
    for opening in _OPENINGS:
        strains = yield from load(port, [opened(each, opening) for each in requests], rate)
        tail, good = strains[math.ceil(0.95 * len(strains)) - 1], sum(each <= 1 for each in strains)
        print(f"{side} at {rate:.3g} a second: {good} of {len(strains)} good, strain {tail:.2f}", flush=True)
        passed, failed = ((rate, tail), failed) if tail <= 1 else (passed, (rate, tail))
        if passed and failed:
            share = math.log(passed[1]) / math.log(passed[1] / failed[1])
            return passed[0] * (failed[0] / passed[0]) ** share
        rate *= step if passed else 1 / step
    raise SystemExit(f"the loads did not enclose the capacity of the {side} server")


def in_turns(searches: dict[str, Generator[None, None, float]]) -> dict[str, float]:
    """Runs whichever has had less time, so that a machine whose speed drifts favours neither."""
    seconds, found = dict.fromkeys(searches, 0.0), {}
    while seconds:
        side, started = min(seconds, key=seconds.get), time.monotonic()
        try:
            next(searches[side])
            seconds[side] += time.monotonic() - started
        except StopIteration as end:
            found[side] = end.value
            del seconds[side]
    return found


def opened(request: dict, opening: str) -> dict:
    return request | {"messages": [{"role": "user", "content": f"{opening} {request['messages'][0]['content']}"}]}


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
    parser.add_argument("--requests", type=int, default=200, help="in each load; few hide a growing queue")
    parser.add_argument("--step", type=float, default=1.4, help="from one load's rate to the next")
    parser.add_argument("--plain-rate", type=float, help="of its first load; default: the baseline's capacity")
    parser.add_argument("--keep", type=Path, help="a folder for the study. If that has one, it is only measured")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.keep or Path(scratch)).absolute()).mkdir(exist_ok=True)
        os.environ["TUNER_HOME"] = str(folder / "home")
        if not (folder / "export").exists():
            run_study(options, folder)
        shown = json.loads(subprocess.run([*_TUNER, "show", "gain", "--json"], capture_output=True, check=True).stdout)
        winner = shown["best"]["capacity"]
        first_rates = {"plain": options.plain_rate or winner / (shown["gain"] or 1), "tuned": winner}
        unseen = list(map(json.loads, (folder / "unseen.jsonl").read_text().splitlines()))[: options.requests]
        with serving(options, folder, "plain") as plain, serving(options, folder, "tuned") as tuned:
            ports = {"plain": plain, "tuned": tuned}
            found = in_turns(
                {side: capacity(side, ports[side], unseen, first_rates[side], options.step) for side in ports}
            )
    ratio = found["tuned"] / found["plain"]
    print(f"{found['tuned']:.3g} against {found['plain']:.3g} requests a second: {ratio:.2f} times")


if __name__ == "__main__":
    main()
