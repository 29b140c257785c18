"""`python -m benchmarks.serving.strain EXPORT [CASE...]`: the server's peak memory under the costliest requests.

They come from many clients that are slow to read. A one-layer model with SmolLM2's tokenizer and a KV cache of 8,192
tokens peaks at 117 MiB, of 125 planned. The tokenizers of SmolLM2 and GPT-2 take about 300 bytes a token, and a made-up
one of Llama 3's size 416.

That peak leaves out the 1 MiB that importing `prometheus_client` takes. A row's second figure is for the processes that
run grammars. The last four cases together take them to 32 MiB, of 35 planned; with Mistral NeMo's vocabulary, 47 of 51.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

from compile_backends.harness import resident_peak_bytes
from compile_backends.runtime.serving.text import load_tokenizer
from search_spaces.units import MIB

_QUEUE = 64
_UNREAD_SECONDS = 3


@dataclass(frozen=True)
class Case:
    body: dict[str, Any]
    clients: int = 1  # they all send before any reads


def cases(export: Path) -> dict[str, Case]:
    config, tokenizer = json.loads((export / "config.json").read_text()), load_tokenizer(export)
    context, places = config["context"]["served_tokens"], config["serving"]["batch_size"] + _QUEUE
    planned = min(context, config["serving"].get("planned_context", context))
    vocabulary = range(config["serving"]["vocabulary"])
    longest = max(vocabulary, key=lambda token: len(tokenizer.decode([token])))
    scored = {"messages": [{"role": "user", "content": "Hello"}], "logprobs": True, "top_logprobs": 20}
    short = {"prompt": "Hello", "max_tokens": 1}
    fields = {f"field_{n}": {"type": "string", "maxLength": 40} for n in range(8)}
    tools = [
        {"type": "function", "function": {"name": f"tool_{n}", "parameters": {"properties": fields}}} for n in range(20)
    ]
    growing = {"type": "string", "pattern": "e.{60}x"}  # its automaton gains states with every token
    chain = {f"{n}": {"type": "array", "items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(1300)} | {"1300": {}}
    return {
        "plain": Case(short | {"max_tokens": 16}, places),
        "logprobs": Case(scored | {"n": places, "max_tokens": 120}),
        "unread logprobs": Case(scored | {"max_tokens": 120, "stream": True}, places),
        "long tokens": Case(short | {"max_tokens": 200, "n": places, "logit_bias": {longest: 100}}),
        "echo": Case(short | {"prompt": [longest] * min(context - 1, 2000), "n": places, "echo": True}, 2),
        "prompts": Case(short | {"prompt": [[7] * min(context - 1, 32_000 // places)] * places}, 4),
        "long text": Case(short | {"prompt": " approximately" * (planned - 1)}, places),
        "sparse text": Case(short | {"prompt": " " * (16 * planned)}, places),
        "short words": Case(short | {"prompt": " a" * (context - 1)}, 2),
        "wide text": Case(short | {"prompt": "\N{GRINNING FACE}" * (planned // 4)}, places),
        "messages": Case({"messages": [{"role": "user"}] * 4000, "max_tokens": 1}, 8),
        "metadata": Case(short | {"metadata": ["ab"] * (32_000 + context)}, 8),
        "biases": Case(short | {"logit_bias": dict.fromkeys(vocabulary[:20_000], 1), "max_tokens": 8}, places),
        "stops": Case(short | {"stop": [f"{n:\N{GRINNING FACE}>1024}" for n in range(16)], "max_tokens": 8}, places),
        "crowd": Case(short | {"user": "x" * 15_000, "max_tokens": 8}, 500),
        "tools": Case(_chat(tools=tools, tool_choice="required"), 8),
        "growing schema": Case(_held_to(growing), 8),
        "deep schema": Case(_held_to({"$ref": "#/$defs/0", "$defs": chain}), 8),
        "wide schema": Case(_held_to({"enum": [f"{n:x}" * 4 for n in range(10_000)]}), places),
    }


def _chat(**asked: Any) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 60, "ignore_eos": False, **asked}


def _held_to(schema: dict[str, Any]) -> dict[str, Any]:
    return _chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})


class GrammarMemory(threading.Thread):
    """Samples the server's children together. They are forks of each other, so a shared page counts once."""

    def __init__(self, server: int) -> None:
        super().__init__(daemon=True)
        self._server = psutil.Process(server)
        self.peak_bytes = 0

    def run(self) -> None:
        while self._server.is_running():
            with contextlib.suppress(psutil.Error):
                children = self._server.children(recursive=True)
                self.peak_bytes = max(self.peak_bytes, sum(child.memory_full_info().pss for child in children))
            time.sleep(0.02)


def statuses(port: int, case: Case) -> Counter[int | str]:
    path = "/v1/chat/completions" if "messages" in case.body else "/v1/completions"
    body, found = json.dumps({"ignore_eos": True} | case.body), Counter[int | str]()
    connections = [HTTPConnection("127.0.0.1", port, timeout=600) for _ in range(case.clients)]
    for connection in connections:
        with contextlib.suppress(ConnectionError):
            connection.request("POST", path, body, {"Content-Type": "application/json"})
    time.sleep(_UNREAD_SECONDS)
    for connection in connections:
        try:
            response = connection.getresponse()
            response.read()
            found[response.status] += 1
        except Exception as error:
            found[type(error).__name__] += 1
        connection.close()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("cases", nargs="*", help="default: all, one after another on the same server")
    parser.add_argument("--together", action="store_true", help="send the cases at the same time")
    arguments = parser.parse_args()
    known = cases(arguments.export)
    command = [sys.executable, "-E", arguments.export / "run.py", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stderr.readline().removesuffix("/v1\n").rpartition(":")[2])
            print(f"{'idle':16}{resident_peak_bytes(server.pid) / MIB:5.0f} MiB")
            (grammars := GrammarMemory(server.pid)).start()
            names = arguments.cases or list(known)
            with ThreadPoolExecutor(len(names) if arguments.together else 1) as pool:
                for name, found in zip(names, pool.map(lambda name: statuses(port, known[name]), names), strict=True):
                    peaks = f"{resident_peak_bytes(server.pid) / MIB:5.0f} + {grammars.peak_bytes / MIB:2.0f} MiB"
                    print(f"{name:16}{peaks}  {dict(found)}", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
