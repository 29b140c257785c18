"""Holds the predicted memory of `llama-server` on a CPU against the kernel's count, and exits with 1 if it misses 15%.

    python -m benchmarks.memory.llama_cpp MODEL.gguf... [--bin FOLDER]

Each model is a 16-bit GGUF file. Each config is started as a trial starts it, all its slots get a request at once,
and more follow until the prompt cache is full. The truth is the process's peak resident size, as `wait4` gives it.
The prediction is the one before any learning. The draft model is the model's own q4_0.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from search_spaces.model.source import find_model
from search_spaces.space import Space
from search_spaces.study_file.definition import parse_definition
from search_spaces.units import MIB
from tuner.measure.traffic.command import reserved_port
from tuner.study.problem import make_planner

GOAL = 0.15
PATIENCE_SECONDS = 1800
CASES = [  # the tokens of a prompt, and the knobs
    (32, {}),
    (32, {"dtype": "q8_0", "batch_size": 1, "max_model_len": 256}),
    (16, {"dtype": "q4_0", "batch_size": 16, "kv_unified": False, "max_model_len": 1024, "kv_dtype": "q8_0"}),
    (512, {"dtype": "q4_k_m", "batch_size": 1, "max_model_len": 1024, "flash_attn": False}),
    (64, {"dtype": "q5_k_m", "batch_size": 2, "max_model_len": 2048, "kv_dtype": "q4_0", "ubatch_size": 32}),
    (64, {"dtype": "q6_k", "batch_size": 2, "max_model_len": 512, "cache_ram": 12}),
    (32, {"dtype": "q8_0", "batch_size": 2, "max_model_len": 2048, "speculation": "draft"}),
]


def ask(port, path, body=None):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body and json.dumps(body).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as reply:
        reply.read()


def wait_until_ready(process, port):
    for _ in range(PATIENCE_SECONDS):
        try:
            return ask(port, "/health")
        except OSError:
            assert process.poll() is None, "the server did not start"
            time.sleep(1)
    raise TimeoutError


def peak_bytes(backend, config, folders, prompt_tokens, scratch):
    request_bytes = prompt_tokens * backend.memory_profile(config).kv_bytes_per_token
    count = config["batch_size"] + math.ceil(config["cache_ram"] * MIB / request_bytes)
    words = range(backend.shape.vocabulary // 20, backend.shape.vocabulary // 2)
    prompts = [random.Random(n).choices(words, k=prompt_tokens) for n in range(count)]
    bodies = [{"prompt": prompt, "max_tokens": 4, "ignore_eos": True, "temperature": 0} for prompt in prompts]
    with reserved_port() as port:
        server = backend.server(config, folders, port, scratch)
        variables = {name: value for name, value in {**os.environ, **server.variables}.items() if value is not None}
        process = subprocess.Popen(server.arguments, env=variables, stderr=subprocess.DEVNULL)
        try:
            wait_until_ready(process, port)
            with ThreadPoolExecutor(config["batch_size"]) as pool:
                list(pool.map(lambda body: ask(port, "/v1/completions", body), bodies))
        finally:
            process.kill()
    return os.wait4(process.pid, 0)[2].ru_maxrss << 10


def built(backend, config, scratch):
    folders = {}
    for step in backend.build_steps(config, backend.probe()):
        folders[step.name] = folder = scratch / config["dtype"]
        if not folder.exists():
            folder.mkdir()
            subprocess.run(step.command(folder, {}).arguments, check=True, capture_output=True)
    return folders


def errors_of(file, programs, scratch):
    model = find_model(str(file.absolute()), Path())
    for prompt_tokens, knobs in CASES:
        draft = {"draft_model": str(scratch / "q4_0" / "model.gguf")} if "speculation" in knobs else {}
        study = {
            "model": str(file),
            "backend": {"name": "llama-cpp", "bin": programs},
            "workload": {"input_tokens": prompt_tokens, "output_tokens": 4},
            "baseline": draft,
        }
        backend = make_planner(parse_definition(study), Path.cwd(), model)
        config = Space(backend.knobs(), {}).complete({"cache_ram": 0, "num_cores": 1, **knobs, **draft})
        measured = peak_bytes(backend, config, built(backend, config, scratch), prompt_tokens, scratch)
        predicted = backend.memory_profile(config).total
        error = predicted.likely / measured - 1
        outside = "" if predicted.low <= measured <= predicted.high else ", outside the range"
        print(f"{model.short_name} {knobs}: {measured / MIB:.0f} MiB, error {error:+.1%}{outside}", flush=True)
        yield abs(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--bin")
    given = parser.parse_args()
    errors = []
    for file in given.models:
        with tempfile.TemporaryDirectory() as scratch:
            errors += errors_of(file, given.bin, Path(scratch))
    print(f"{len(errors)} configs: mean error {sum(errors) / len(errors):.1%}, at worst {max(errors):.1%}")
    return max(errors) > GOAL


if __name__ == "__main__":
    sys.exit(main())
