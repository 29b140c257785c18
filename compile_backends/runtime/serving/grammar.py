"""Holds a completion to a grammar, by hiding the tokens that would break it from its sampler."""

import asyncio
import contextlib
import itertools
import pickle
import re
import socket
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from compile_backends.runtime.serving.completion import Completion
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.structure import is_markup
from compile_backends.runtime.serving.text import token_bytes

_CHECK_BYTES = 4 << 20  # to compile one grammar
_PLANNED_BYTES = 8 << 20  # for all the completions that run
_UNPLANNED_FACTOR = 32  # beside an accelerator, the host's memory is not what limits the model
_CHECK_SECONDS = 0.25  # the engine waits about as long again, before the completion's first token
_STEP_SECONDS = 2.0
_REMEMBERED_CHECKS = 256
_TOO_COSTLY = "it needs more memory or time than this server has for a schema"
_keys = itertools.count()


class _WorkerLimits(NamedTuple):
    memory_bytes: int
    seconds: float  # of CPU time, for each answer
    completions: int


class _Worker:
    """A fork of `grammar_process.py`."""

    def __init__(self, connection: socket.socket, limits: _WorkerLimits) -> None:
        with connection:  # it stays open until the stream is closed
            self._stream = connection.makefile("rwb")
        pickle.dump(tuple(limits), self._stream)
        self.has_died = False

    def ask(self, key: int, grammar: str | None, tokens: Sequence[int]) -> bytes | str | None:
        try:
            pickle.dump((key, grammar, list(tokens)), self._stream)
            self._stream.flush()
            answer: bytes | str | None = pickle.load(self._stream)
            return answer
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            return _TOO_COSTLY

    def close(self) -> None:
        self.has_died = True
        with contextlib.suppress(OSError):
            self._stream.close()


class Grammars:
    """Checks each request's grammar in a worker of its own. The running completions then share another worker.

    No process starts before the first grammar arrives.
    """

    def __init__(
        self, tokenizer: Tokenizer, vocabulary: int, stop_tokens: Collection[int], batch_size: int, *, is_planned: bool
    ) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._stop_tokens = sorted(stop_tokens)
        factor = 1 if is_planned else _UNPLANNED_FACTOR
        self._check_limits = _WorkerLimits(_CHECK_BYTES * factor, _CHECK_SECONDS, 1)
        self._step_limits = _WorkerLimits(_PLANNED_BYTES * factor, _STEP_SECONDS, batch_size)
        self._checking = ThreadPoolExecutor(1)
        self._passed = deque[int](maxlen=_REMEMBERED_CHECKS)
        self._starting = threading.Lock()
        self._process: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._shared_worker: _Worker | None = None

    async def check(self, completion: Completion) -> None:
        """Refuses the request if its grammar is wrong or too costly. Nothing else waits meanwhile."""
        if not (structure := completion.structure):
            return
        digest = hash((completion.prefix_scope, structure.grammar))  # a quick answer shows that it was sent before
        if digest in self._passed:
            return

        def first_mask() -> bytes | str | None:
            with contextlib.closing(self._fork(self._check_limits)) as worker:
                return worker.ask(0, structure.grammar, ())

        answer = await asyncio.get_running_loop().run_in_executor(self._checking, first_mask)
        if isinstance(answer, str):
            raise _refusal(answer, structure.source_of)
        self._passed.append(digest)

    def allowed_tokens(self, key: int, grammar: str, tokens: Sequence[int]) -> bytes | str | None:
        """Returns a bit for each token, or an error. Runs on the engine's thread, once for each token."""
        worker = self._shared_worker
        if worker and not worker.has_died:
            answer = (worker.ask(key, None, tokens[-1:]) if tokens else None) or worker.ask(key, grammar, tokens)
            if not worker.has_died:
                return answer
        # Others may have used up the worker's memory, so a completion fails only if it also kills one on its own.
        self._shared_worker = self._fork(self._step_limits)
        return self._shared_worker.ask(key, grammar, tokens)

    def close(self) -> None:
        if self._shared_worker:
            self._shared_worker.close()
        if self._process:
            process, control = self._process
            control.close()
            process.wait()

    def _fork(self, limits: _WorkerLimits) -> _Worker:
        with self._starting:
            if not self._process or self._process[0].poll() is not None:
                self._process = self._start()
            ours, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(self._process[1], [b"\n"], [theirs.fileno()])
        return _Worker(ours, limits)

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, str(Path(__file__).with_name("grammar_process.py")), str(theirs.fileno())]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()])
        added = self._tokenizer.get_added_tokens_decoder()
        special = {number for number, token in added.items() if token.special and not is_markup(token.content)}
        special = {token for token in (*special, *self._stop_tokens) if token < self._vocabulary}
        assert process.stdin
        with contextlib.suppress(BrokenPipeError), process.stdin:
            pickle.dump((self._vocabulary, list(special), self._stop_tokens), process.stdin)
            for token in range(self._vocabulary):
                pickle.dump(token_bytes(self._tokenizer, token), process.stdin)
        if not ours.recv(1):
            ours.close()
            process.wait()
            raise RequestError("llguidance did not start; the server's log says why", status=500)
        return process, ours


class ConstrainedSampler:
    """Wraps the sampler of a completion that has a structure."""

    def __init__(self, grammars: Grammars, completion: Completion) -> None:
        self._grammars = grammars
        self._sampler = completion.sampler
        self._completion: Completion = weakref.proxy(completion)  # a cycle would keep the request in memory
        self._key = next(_keys)

    def __call__(self, logits: NDArray[Any]) -> int:
        completion = self._completion
        if completion.finished or not (structure := completion.structure):
            return 0
        try:
            answer = self._grammars.allowed_tokens(self._key, structure.grammar, completion.tokens)
        except (OSError, RequestError) as error:
            completion.abandon(RequestError(f"the reply could not be constrained: {error}", status=500))
            return 0
        if not isinstance(answer, bytes):
            completion.abandon(_refusal(str(answer), structure.source_of))
            return 0
        allowed = np.unpackbits(np.frombuffer(answer, np.uint8), count=len(logits), bitorder="little").view(bool)
        scores = np.where(allowed, logits.astype(np.float32), -np.inf)
        return self._sampler(scores) if self._sampler else int(scores.argmax())


def _refusal(error: str, source_of: Callable[[int | None], str]) -> RequestError:
    """Names the parameter whose schema is on the line of the grammar that llguidance blames."""
    reason = " ".join(re.split(r"\n *\d+ \| |<non-verbose/>", error)[0].split())  # without the quoted grammar
    place = re.match(r"at (\d+)\(\d+\): (failed to compile JSON schema: )?", reason)
    param = source_of(int(place[1]) if place else None)
    reason = reason[place.end() if place else 0 :][:300]
    return RequestError(f"{param}: this schema cannot be enforced: {reason}", param, code="invalid_schema")
