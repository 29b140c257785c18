"""`python -m benchmarks.serving.scheduling`: what chunked prefill and prefix reuse gain, and the memory under load.

SmolLM2-135M in int8, at batch 16 and a context of 1,024, on two cores; one run each. The stall is the longest pause of
one stream while a prompt of 960 tokens arrives. The rate is that of 12 clients whose prompts share 200 tokens and have
20 to 180 of their own, with 16 to 80 tokens out.

    Scheduling                                      Longest stall  Requests/s  Peak     Predicted with the reserve
    Whole prompts, no prefix reuse                  964 ms         2.6         587 MiB  624 MiB
    Chunks of 128, with prefix reuse (the default)  132 ms         4.9         571 MiB  609 MiB
"""

import contextlib
import http.client
import itertools
import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.direct import Direct
from benchmarks.serving.load import throughput
from compile_backends.harness import resident_peak_bytes
from search_spaces.units import MIB

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KNOBS = {"dtype": "int8", "panel_width": 32, "tile_rows": 12, "block_seq_stride": 16, "batch_size": 16}
WORKLOAD = {"input_tokens": 960, "output_tokens": 64, "rate": "1/s"}
CASES = {"neither": {"prefill_chunk": 0, "prefix_caching": False}, "both": {}}
_REQUESTS, _CLIENTS, _SHARED_TOKENS = 36, 12, 200
_TOKENS = range(100, 49_000)


@contextlib.contextmanager
def _server(direct: Direct) -> Iterator[tuple[int, int]]:
    """Starts the server of a served trial, and yields its port and its process id."""
    with tempfile.TemporaryDirectory() as scratch:
        server = direct.problem.backend.server(direct.config, direct.build().folders, 0, Path(scratch))
        variables = {name: value for name, value in {**os.environ, **server.variables}.items() if value is not None}
        with subprocess.Popen(server.arguments, env=variables, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield int(process.stderr.readline().removesuffix("/v1\n").rpartition(":")[2]), process.pid
            finally:
                process.terminate()


def _chunk_times(port: int, prompt: list[int], tokens: int) -> Iterator[float]:
    asked = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "temperature": 0, "stream": True}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(asked), {"Content-Type": "application/json"})
        yield from (time.perf_counter() for line in connection.getresponse() if line.startswith(b"data: {"))


def longest_stall(port: int, generator: random.Random) -> float:
    """Returns the longest pause of one stream while a long prompt arrives, in seconds."""
    stream, long_prompt = _chunk_times(port, [100], 40), generator.choices(_TOKENS, k=WORKLOAD["input_tokens"])
    first = next(stream)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, _chunk_times(port, long_prompt, 1))
        return max(after - before for before, after in itertools.pairwise([first, *stream]))


def requests_per_second(port: int, generator: random.Random) -> float:
    """Saturates the server with prompts that start alike, as they do under a system prompt."""
    shared = generator.choices(_TOKENS, k=_SHARED_TOKENS)
    bodies = [
        {"prompt": shared + generator.choices(_TOKENS, k=generator.randint(20, 180)), "temperature": 0}
        | {"max_tokens": generator.randint(16, 80)}
        for _ in range(_REQUESTS)
    ]
    mean_tokens = sum(body["max_tokens"] for body in bodies) / len(bodies)
    return throughput(port, [("completions", body) for body in bodies], _CLIENTS) / mean_tokens


def main() -> None:
    for name, knobs in CASES.items():
        direct, generator = Direct.of(KNOBS | knobs, model=MODEL, workload=WORKLOAD), random.Random(0)
        with _server(direct) as (port, process):
            stall, rate = longest_stall(port, generator), requests_per_second(port, generator)
            peak = resident_peak_bytes(process)
        backend = direct.problem.backend
        predicted = backend.memory_profile(direct.config).total.likely + backend.serving_bytes()
        print(f"{name}: longest stall {stall * 1000:.0f} ms, {rate:.2f} requests/s,", end=" ")
        print(f"peak {peak / MIB:.0f} MiB of {predicted / MIB:.0f} MiB predicted with the server's reserve")


if __name__ == "__main__":
    main()
