"""Our server on a thread, in front of a stand-in engine that can be held or broken."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import openai

from compile_backends.runtime.serving.engine import CacheUse
from compile_backends.runtime.serving.server import ServingProcess, bind

KEYS = ("secret", "other")
# The stop token, 0, is "!".
SERVING = {
    "batch_size": 1,
    "max_context": 8,
    "max_positions": 64,
    "vocabulary": 259,
    "stop_tokens": [0],
}


class Parrot:
    """Repeats each prompt, while it may."""

    longest_sequence = 32

    def __init__(self):
        self.taken, self.held, self.broken = [], False, False

    def cache_use(self):
        return CacheUse(0.25, 3)

    def run(self, jobs):
        for job in jobs.take(1):
            self.taken.append(job)
            while not job.finished:
                if self.broken:
                    raise MemoryError
                if self.held:
                    time.sleep(0.005)
                else:
                    logits = np.zeros(259)
                    logits[job.prompt[job.generated % len(job.prompt)]] = 50
                    job.add(job.sampler(logits) if job.sampler else int(logits.argmax()))


class Running:
    def __init__(self, folder, engine=None, **serving):
        self.engine, config = engine or Parrot(), {"model": {"name": "org/tiny"}, "serving": SERVING | serving}
        self.server = ServingProcess(folder, config, lambda: self.engine, 3, KEYS)
        (listener := bind("127.0.0.1", 0, KEYS)).listen()
        self.port, self.pool = listener.getsockname()[1], ThreadPoolExecutor(8)
        self.ended = self.pool.submit(self.server.run, listener)
        self.client = openai.OpenAI(base_url=f"http://127.0.0.1:{self.port}/v1", api_key="secret", max_retries=0)

    def complete(self, prompt="abc", **asked):
        return self.client.completions.create(model="any", prompt=prompt, **asked)

    def send(self, body, path="/v1/completions", method="POST", kind="application/json"):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        content = body if isinstance(body, bytes) else json.dumps(body)
        connection.request(method, path, content, {"Content-Type": kind, "Authorization": "Bearer secret"})
        return connection

    def close(self):
        self.server.stop()
        self.server.stop()
        self.pool.shutdown()
