"""An OpenAI server that only sleeps: a first-come, first-served queue in front of a number of slots."""

import argparse
import asyncio
import json
import os
import random
import signal
import ssl
import time

parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--slots", type=int, default=1)
parser.add_argument("--service", type=float, default=0.01, help="the mean seconds for which a request holds a slot")
parser.add_argument("--exponential", action="store_true", help="service times are exponential, and not constant")
parser.add_argument("--prefill", type=float, default=0.25, help="the share of the service before the first token")
parser.add_argument("--plain", action="store_true", help="HTTP/1.0, text prompts only, and two tokens to a word")
parser.add_argument("--context", type=int, default=10**6)
parser.add_argument("--fault", choices=["never-ready", "dies", "ignores-sigterm", "short", "errors", "chat-only"])
parser.add_argument("--cut", type=int, default=10**6, help="it reads this much of a prompt, and says so in `usage`")
parser.add_argument("--stream", choices=["no-text", "one-token", "all-empty", "one-chunk", "empty-start", "keep-alive"])
parser.add_argument("--record", help="a file that gets each prompt")
parser.add_argument("--each-token", type=float, default=0, help="seconds that each later token adds to the service")
parser.add_argument("--models", nargs="*", default=[], help="the names that it lists")
parser.add_argument("--certificate", help="a file with a certificate and its key, for HTTPS")
parser.add_argument("--throttle", type=int, help="it answers 429 while it has this many requests")
parser.add_argument("--retry-after", default="1")
parser.add_argument("--turns", choices=["failing", "slow", "endless", "silent"], help="what it becomes, at --after")
parser.add_argument("--after", type=float, default=0, help="seconds from its first request")
parser.add_argument("--redirect", help="it sends every request on to this URL")
parser.add_argument("--echo", type=int, help="it refuses with 400, and quotes the headers after this many dots")
parser.add_argument("--chats", choices=["taken", "no-tools", "drops-tools"], help="it has both endpoints")
parser.add_argument("--stops-after", type=int, default=10**6, help="tokens, unless it is told to ignore the end")
options = parser.parse_args()
slots, free_since, served = asyncio.Semaphore(options.slots), [0.0] * options.slots, 0
open_requests, first_came = set(), None


async def handle(reader, writer):
    try:
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        body = await reader.readexactly(int(head.split("length:")[1].split()[0])) if "length:" in head else b""
        path = head.split()[1]
        if (key := os.environ.get("LLAMA_API_KEY")) and f"authorization: bearer {key}\r" not in head:
            refuse(writer, 401, head)
        elif options.redirect:
            refuse(writer, 307, header=f"Location: {options.redirect}{path}\r\n")
        elif path == "/v1/models" and options.models:
            refuse(writer, 200, json.dumps({"data": [{"id": name} for name in options.models]}))
        elif head.startswith("get"):
            refuse(writer, 200 if path == "/health" and options.fault != "never-ready" else 404)
        elif ("chat" in path) != (options.fault == "chat-only") and not options.chats:
            refuse(writer, 404)
        elif options.echo is not None:
            refuse(writer, 400, "\x1b[2J" + "." * options.echo + head[head.index("authorization") :])
        elif options.throttle is not None and len(open_requests) >= options.throttle:
            record(throttled=True)
            refuse(writer, 429, header=f"Retry-After: {options.retry_after}\r\n")
        else:
            open_requests.add(writer)
            await generate(json.loads(body), writer)
    except (OSError, asyncio.IncompleteReadError):
        pass
    open_requests.discard(writer)
    writer.close()


def record(**row):
    if options.record:
        with open(options.record, "a") as file:  # noqa: PTH123
            print(json.dumps({"at": time.monotonic(), **row}), file=file)


def refuse(writer, status, message="", header=""):
    writer.write(f"HTTP/1.1 {status} -\r\n{header}Content-Length: {len(message)}\r\n\r\n{message}".encode())


def text_of(token, wanted):
    """The text of this token's chunk, or None if it gets no chunk."""
    return {
        "no-text": None,
        "one-token": None if token else "a",
        "all-empty": "",
        "one-chunk": "a" * wanted if token == wanted - 1 else None,
        "empty-start": "" if token < 40 else "a",
    }.get(options.stream, "a")


async def generate(body, writer):
    global served, first_came  # noqa: PLW0603
    served, came = served + 1, time.monotonic()
    first_came = first_came or came
    prompt, wanted = body.get("prompt") or body["messages"][0]["content"], body["max_tokens"]
    if options.plain and not isinstance(prompt, str):
        return refuse(writer, 400)
    given = len(prompt.split()) * (1 + options.plain) + 1 if isinstance(prompt, str) else len(prompt)
    if "tools" in body and options.chats == "no-tools":
        return refuse(writer, 400, "tools need a flag")
    given += "tools" in body and options.chats != "drops-tools"
    is_stopped = wanted > options.stops_after and not body.get("ignore_eos")
    wanted = options.stops_after if is_stopped else wanted
    if given + wanted > options.context:
        return refuse(writer, 400, f"the context is {options.context} tokens")
    turned = options.turns if came - first_came >= options.after else None
    record(prompt=prompt, tokens=given, model=body["model"], turned=turned, body=body if options.chats else None)
    if options.fault == "dies" and served > 20:
        os.abort()
    if turned == "failing" or (options.fault == "errors" and served > 3 and served % 2):
        return refuse(writer, 500, f"cannot serve {prompt}")
    wanted -= options.fault == "short" and served > 3 and wanted > 1

    def send(data):
        if not writer.is_closing():
            writer.write((data if options.plain else f"{len(data):x}\r\n{data}\r\n").encode())

    writer.write(
        b"HTTP/1.0 200 OK\r\n\r\n" if options.plain else b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
    )

    def send_text(text):
        choice = {"delta": {"content": text}} if "messages" in body else {"text": text}
        send(f"data: {json.dumps({'choices': [choice]})}\n\n")

    if options.stream == "keep-alive":
        send_text("")
    while turned in ("endless", "silent") and not writer.is_closing():
        for _ in range(100 * (turned == "endless")):
            send_text("a")
        await asyncio.sleep(0.01)
    async with slots:
        # The service runs from when the slot fell free on paper, so that oversleeping does not add up.
        start = max(came, free_since.pop(0))
        service = random.expovariate(1 / options.service) if options.exponential else options.service
        for token in range(wanted):
            share = options.prefill + (1 - options.prefill) * token / max(1, wanted - 1)
            due = start + (share * service + token * options.each_token) * (3 if turned == "slow" else 1)
            await asyncio.sleep(due - time.monotonic())
            if (text := text_of(token, wanted)) is not None:
                send_text(text)
        free_since.append(due)
    usage = {"prompt_tokens": min(given, options.cut), "completion_tokens": wanted}
    finish = {"text": "", "finish_reason": "stop" if is_stopped else "length"}
    send(f"data: {json.dumps({'choices': [finish], 'usage': usage})}\n\ndata: [DONE]\n\n")
    return send("")


async def main():
    tls = options.certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if tls:
        tls.load_cert_chain(options.certificate)
    async with await asyncio.start_server(handle, "127.0.0.1", options.port, backlog=1024, ssl=tls) as server:
        await server.serve_forever()


if options.fault == "ignores-sigterm":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
asyncio.run(main())
