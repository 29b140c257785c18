"""The serving process: HTTP runs on a thread of its own, and the engine on the main thread, as in a trial."""

import contextlib
import functools
import gc
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import uvicorn

from compile_backends.runtime.serving.access import refuse_open_address
from compile_backends.runtime.serving.app import Api
from compile_backends.runtime.serving.chat import ChatTemplate
from compile_backends.runtime.serving.completion import Completion, JobQueue
from compile_backends.runtime.serving.connection import BoundedConnection
from compile_backends.runtime.serving.engine import Engine
from compile_backends.runtime.serving.intake import release_free_memory
from compile_backends.runtime.serving.metrics import Metrics
from compile_backends.runtime.serving.prompts import PromptLimits, Prompts
from compile_backends.runtime.serving.text import Transcriber, load_tokenizer

_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 25  # Kubernetes kills a pod 30 s after SIGTERM
_SOCKET_BUFFER_BYTES = 32 << 10  # Linux would let each grow to megabytes, which count against a container's limit
_SPARE_CLIENTS = 192  # connections beyond the queue's, which are idle or still sending


class ServingProcess:
    def __init__(
        self, folder: Path, config: Mapping[str, Any], load: Callable[[], Engine], max_queue: int, keys: Sequence[str]
    ) -> None:
        self._tokenizer = load_tokenizer(folder)
        release_free_memory()  # parsing the tokenizer leaves much of it, which should not add to the model's
        self._engine, self._queue = load(), JobQueue(config["serving"]["batch_size"] + max_queue)
        limits = PromptLimits(self._engine.longest_sequence, self._queue.capacity)
        self._prompts = Prompts(self._tokenizer, ChatTemplate(folder), config["serving"], limits)
        api = Api(config["model"]["name"], self._prompts, self._queue, Metrics(self._queue, self._engine), keys)
        lean: dict[str, Any] = {"loop": "asyncio", "ws": "none", "lifespan": "off", "access_log": False}
        connection: Any = functools.partial(BoundedConnection, most_clients=self._queue.capacity + _SPARE_CLIENTS)
        self._http = uvicorn.Server(
            uvicorn.Config(
                api.app(), http=connection, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS + 2, **lean
            )
        )

    def warm_up(self) -> None:
        """Generates one token, so that the first request does not wait for what the engine sets up lazily."""
        self._queue.put([Completion([0], 1, functools.partial(Transcriber, self._tokenizer), ())])
        self._engine.run(self._queue)

    def run(self, listener: socket.socket) -> None:
        """Serves until `stop` is called. If the engine fails, its requests fail and the error is raised."""
        thread = threading.Thread(target=self._http.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while thread.is_alive():
                if self._queue.wait(_POLL_SECONDS):
                    self._engine.run(self._queue)
        finally:
            self._queue.close()
            self._http.should_exit = True
            thread.join()
            self._prompts.grammars.close()

    def stop(self) -> None:
        """Gives running requests some time to finish. A second call drops them at once."""
        if self._http.should_exit:
            self._queue.close()
        deadline = threading.Timer(_DRAIN_SECONDS, self._queue.close)
        deadline.daemon = True
        deadline.start()
        self._http.should_exit = True


def serve(
    folder: Path,
    config: Mapping[str, Any],
    load: Callable[[], Engine],
    keys: Sequence[str],
    *,
    host: str,
    port: int,
    max_queue: int,
) -> None:
    with _address_errors(host, port):  # fail before the model is loaded, which can take minutes
        listener = bind(host, port, keys)
    server = ServingProcess(folder, config, load, max_queue, keys)
    server.warm_up()
    gc.freeze()  # later collections skip what is loaded by now, and so pause the engine only briefly
    with _address_errors(host, port):
        listener.listen()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop())
    address, port = listener.getsockname()[:2]
    url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v1"
    print(f"serving {config['model']['name']} at {url}", file=sys.stderr, flush=True)
    try:
        server.run(listener)
    finally:
        gc.unfreeze()  # IREE reports a leak if its objects are not collected at exit


def bind(host: str, port: int, keys: Sequence[str]) -> socket.socket:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    refuse_open_address(str(address[0]), keys)
    listener = socket.socket(family, kind, protocol)  # asyncio turns off Nagle's delay only if the protocol is named
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    for buffer in (socket.SO_SNDBUF, socket.SO_RCVBUF):
        listener.setsockopt(socket.SOL_SOCKET, buffer, _SOCKET_BUFFER_BYTES)
    listener.bind(address)
    return listener


@contextlib.contextmanager
def _address_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot listen on {host}:{port}: {error}")
