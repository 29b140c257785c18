"""`serve --config FILE --host HOST --port PORT`. The variable FAULT makes it misbehave."""

import argparse
import json
import math
import mmap
import os
import shutil
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["serve"])
for required in ("--config", "--host", "--port"):
    parser.add_argument(required, required=True)
arguments, fault = parser.parse_args(), os.environ.get("FAULT")
# As in vLLM, a key whose value is false is skipped, and `no-KEY: true` turns a switch off.
options = {
    name.removeprefix("no-"): False if name.startswith("no-") else value
    for name, value in yaml.safe_load(Path(arguments.config).read_text()).items()
    if value is not False
}
slots, counted = threading.Semaphore(options.get("max-num-seqs", 4)), Counter(preemptions=100, hits=0, queries=500)
PERPLEXITIES = {"float16": 10.1, "fp8_per_tensor": 12}


def record(event, **more):
    with Path(os.environ["STAND_IN_FOLDER"], "events.jsonl").open("a") as events:
        print(json.dumps({"event": event, **more}), file=events)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, text, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        names = {"num_preemptions": "preemptions", "prefix_cache_hits": "hits", "prefix_cache_queries": "queries"}
        metrics = "".join(
            f'vllm:{n}_total{{engine="0",model_name="a b"}} {counted[key]}.0\n' for n, key in names.items()
        )
        models = json.dumps({"data": [{"id": options["served-model-name"]}]})
        self.answer({"/metrics": metrics, "/v1/models": models}.get(self.path, ""))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, wanted = body["prompt"], body["max_tokens"]
        if len(prompt) + wanted > options.get("max-model-len", 512):
            return self.answer("too long", 400)
        if "prompt_logprobs" in body:
            return self.score(prompt)
        if fault == "hangs":
            time.sleep(600)
        counted.update(preemptions=1, hits=len(prompt), queries=4 * len(prompt))
        self.answer("")
        with slots:
            for _ in range(wanted):
                time.sleep(0.005)
                self.wfile.write(b'data: {"choices": [{"text": "a"}]}\n\n')
        usage = {"prompt_tokens": len(prompt), "completion_tokens": wanted}
        return self.wfile.write(f"data: {json.dumps({'usage': usage})}\n\ndata: [DONE]\n\n".encode())

    def score(self, prompt):
        record("score", dtype=options.get("dtype"))
        if fault == "dies-scoring":
            os._exit(1)
        if fault == "nan":
            return self.answer('{"error": {"message": "Out of range float values are not JSON compliant: nan"}}', 400)
        logprob = -math.log(PERPLEXITIES.get(options.get("quantization") or options.get("dtype"), 10))
        given = [None, *({str(token): {"logprob": logprob, "rank": 3}} for token in prompt[1:])]
        return self.answer(json.dumps({"choices": [{"prompt_logprobs": given}]}))


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        pass  # the client abandons requests


def compile_once():
    key = "-".join(str(options.get(name)) for name in ("dtype", "max-num-seqs", "block-size"))
    graph = Path(os.environ.get("VLLM_CACHE_ROOT", os.environ["STAND_IN_FOLDER"]), "torch_compile_cache", key)
    print(f"INFO torch.compile took {0.01 if graph.exists() else 0.25} s in total")
    graph.parent.mkdir(parents=True, exist_ok=True)
    graph.touch()


if not Path(options["model"], "config.json").is_file():
    sys.exit(f"no model at {options['model']}")
if fault == "no-kernels":
    print("WARNING [cuda.py:289] Failed to import from vllm._C: ImportError('undefined symbol: _ZN3c10')", flush=True)
    sys.exit("AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'")
compile_once()
print("INFO Available KV cache memory: 20.00 GiB\nINFO GPU KV cache size: 23,296 tokens", flush=True)
with Path(f"/dev/shm/psm_stand_in_{os.getpid()}").open("w+b") as shared:  # it never removes this
    shared.truncate(4096)
    queue = mmap.mmap(shared.fileno(), 0)
if not (worker := os.fork()):
    time.sleep(600)
    os._exit(0)
time.sleep(0.2)
ours = {name: value for name, value in os.environ.items() if name.startswith(("VLLM_", "CUDA_", "GLOO_", "NOTE"))}
started = {"options": options, "host": arguments.host, "variables": ours, "ninja": shutil.which("ninja")}
started["cards"] = {name: value for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES")}
record("start", **started, pids=[os.getpid(), worker], shared=shared.name)
Server((arguments.host, int(arguments.port)), Handler).serve_forever()
