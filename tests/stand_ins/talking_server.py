"""A server in a thread, over a language model whose every probability is known."""

import contextlib
import functools
import json
import math
import random
import threading
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = [f" {first}{second}" for first in "bcdfg" for second in ("at", "en", "ip", "ot", "ug", "ay", "ed", "ow")]


@functools.cache
def _draws(seed):
    chance = random.Random(seed)
    return [(chance.gauss(), chance.gauss()) for _ in WORDS]


@dataclass
class Model:
    noise: float = 0  # that is added to each logit
    gives_logprobs: bool = True
    only_streams: bool = False
    takes_chats: bool = True
    ruined_past: float = math.inf  # words of a prompt
    ruined_at_once: float = math.inf  # requests in flight. It then picks wrong tokens, with the right probabilities
    arguments: str | None = '{"city": "Oslo"}'  # of its call of a tool; None leaves the call in the text
    streamed_arguments: str | None = None  # if they are others

    def logprobs(self, context):
        noise = 5 if context.count(" ") > self.ruined_past else self.noise
        logits = [3 * clean + noise * off for clean, off in _draws(zlib.crc32(context.encode()))]
        total = math.log(sum(map(math.exp, logits)))
        return {word: logit - total for word, logit in zip(WORDS, logits, strict=True)}

    def generate(self, context, count, is_ruined=False):
        for _ in range(count):
            ranked = sorted(self.logprobs(context).items(), key=lambda pair: -pair[1])
            context += (word := ranked[is_ruined][0])
            yield word, ranked


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, json.dumps({"data": [{"id": "talker"}]}))

    def do_POST(self):
        body, model = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.model
        is_chat, streams = "messages" in body, body.get("stream")
        if (is_chat and not model.takes_chats) or (model.only_streams and not streams):
            return self._send(400, "{}")
        if body.get("logprobs") and not model.gives_logprobs:
            return self._send(400, "{}")
        assert (body["model"], body["temperature"]) == ("talker", 0)
        if model.ruined_at_once < math.inf:
            self.server.in_flight.append(self)
            if len(self.server.in_flight) >= model.ruined_at_once:
                self.server.was_full.set()
            self.server.was_full.wait(10)
        prompt = body["messages"][-1]["content"] if is_chat else body["prompt"]
        steps = list(model.generate(prompt, min(body["max_tokens"], 32), self.server.was_full.is_set()))
        if "tools" in body:
            choices = _calling(model.streamed_arguments if streams and model.streamed_arguments else model.arguments)
        else:
            choices = [_choice(part, body) for part in ([[step] for step in steps] if streams else [steps])]
        if streams:
            events = [json.dumps({"choices": [_as_delta(choice)]}) for choice in choices]
            return self._send(200, "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]))
        return self._send(200, json.dumps({"choices": choices}))

    def _send(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _choice(steps, body):
    text = "".join(word for word, _ in steps)
    if "messages" not in body:
        listed = [dict(ranked[: body.get("logprobs", 0)]) for _, ranked in steps]
        logprobs = {"tokens": [word for word, _ in steps], "top_logprobs": listed}
        return {"text": text, "logprobs": logprobs if body.get("logprobs") else None}
    content = [
        {"token": word, "top_logprobs": [{"token": w, "logprob": p} for w, p in ranked[: body.get("top_logprobs", 0)]]}
        for word, ranked in steps
    ]
    return {"message": {"content": text}, "logprobs": {"content": content} if body.get("logprobs") else None}


def _calling(arguments):
    if arguments is None:
        return [{"message": {"content": '<tool_call>{"name": "weather"}</tool_call>'}}]
    pieces = [{"name": "weather", "arguments": arguments[:5]}, {"arguments": arguments[5:]}]
    return [{"message": {"tool_calls": [{"index": 0, "function": piece}]}} for piece in pieces]


def _as_delta(choice):
    return {"delta" if key == "message" else key: value for key, value in choice.items()}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextlib.contextmanager
def talking(model):
    """Yields its port."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.model, server.in_flight, server.was_full = model, [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
