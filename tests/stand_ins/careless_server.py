"""An OpenAI server that prints its environment and its requests, and dies quoting a prompt in every form."""

import argparse
import base64
import json
import os
import sys
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--api-key")
parser.add_argument("--dies", choices=["never", "raising", "out-of-memory"], default="never")
options = parser.parse_args()


def die(prompt):
    forms = [prompt, repr(prompt), json.dumps(prompt), prompt[:9], prompt[-30:], list(prompt.encode())]
    quotes = " ".join(map(str, [*forms, base64.b64encode(prompt.encode())]))
    try:
        if options.dies == "out-of-memory":
            raise RuntimeError(f"{prompt[7:30]!r}: CUDA out of memory. Tried to allocate 2.00 GiB for {quotes}")
        raise ValueError(f"cannot tokenize {quotes}")
    except (RuntimeError, ValueError):
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(1)


def die_quoting_parts(chat):
    """Each part stands where the words of an error would."""
    function = chat["tools"][0]["function"]
    arguments = json.loads(chat["messages"][1]["tool_calls"][0]["function"]["arguments"])
    names = [*function["parameters"]["properties"], *chat["response_format"]["json_schema"]["schema"]["enum"]]
    for part in (chat["messages"][2]["content"], function["description"], *arguments.values(), *names):
        print(f"KeyError: {part}", file=sys.stderr)
    print(f"ValueError: cannot tokenize {function['name']} {' '.join(names)}", file=sys.stderr, flush=True)
    os._exit(1)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/health" else 404)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print("request:", body, self.headers["Authorization"], flush=True)
        if options.api_key and self.headers["Authorization"] != f"Bearer {options.api_key}":
            self.send_error(401)
            return
        prompt = body.get("prompt") or json.dumps(body)
        if options.dies != "never" and "\n" in prompt:  # made-up prompts have one line
            die(prompt)
        if options.dies != "never" and "tool_call_id" in prompt:
            die_quoting_parts(body)
        self.send_response(200)
        self.end_headers()
        usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": body["max_tokens"]}
        events = [{"choices": [{"text": "a"}]}] * body["max_tokens"] + [{"choices": [], "usage": usage}]
        for event in (*map(json.dumps, events), "[DONE]"):
            self.wfile.write(f"data: {event}\n\n".encode())


print(options, dict(os.environ), *os.environ.values(), flush=True)
ThreadingHTTPServer(("127.0.0.1", options.port), Handler).serve_forever()
