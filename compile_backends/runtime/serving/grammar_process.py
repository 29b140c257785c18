"""The process that runs llguidance, as a script. It loads the vocabulary once, and forks a worker for each socket.

A client's schema can overflow llguidance's stack, or grow its tables by 60 MiB within a reply. So it runs only in
workers that have limits on their memory and time, and that die when they exceed one.
"""

import ctypes
import functools
import os
import pickle
import resource
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper


class _Vocabulary:
    """What llguidance needs of a tokenizer. It reads each token when asked, as a list's memory would stay."""

    bos_token_id = None

    def __init__(self) -> None:
        self._size, self.special_token_ids, self.stop_tokens = pickle.load(sys.stdin.buffer)
        self.eos_token_id = self.stop_tokens[0]
        self.tokens = self

    def __getitem__(self, token: int) -> bytes:
        if token == self._size:
            raise IndexError
        return bytes(pickle.load(sys.stdin.buffer))

    def __call__(self, _: bytes) -> list[int]:
        """Tokenizes only text that a grammar forces, and ours force none. This saves a second tokenizer's memory."""
        return []


def _read_tokenizer() -> LLTokenizer:
    vocabulary = _Vocabulary()
    # Slices would make the slowest steps faster, and take 250 bytes for each token.
    tokenizer = LLTokenizer(TokenizerWrapper(vocabulary), eos_token=vocabulary.stop_tokens, slices=[])
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return tokenizer


class _Matchers:
    """Keeps the state of the completions that asked last. The server sends any other again, from its start."""

    def __init__(self, tokenizer: LLTokenizer, most: int) -> None:
        new_matcher = functools.partial(LLMatcher, tokenizer, log_level=0, limits=LLParserLimits(verbose_errors=False))
        self._compiled = functools.lru_cache(most)(new_matcher)
        self._most = most
        self._by_key: dict[int, LLMatcher] = {}

    def advance(self, key: int, grammar: str | None, tokens: Sequence[int]) -> bytes | str | None:
        """Returns a bit for each token that may come next, or an error, or None if it needs the grammar."""
        matcher = self._by_key.pop(key, None)
        if len(self._by_key) == self._most:
            del self._by_key[next(iter(self._by_key))]
        if grammar:
            matcher = self._compiled(grammar).deep_copy()  # copies share most of their memory
        if matcher is None:
            return None
        matcher.consume_tokens(list(tokens))
        mask = matcher.compute_bitmask()
        self._by_key[key] = matcher
        return matcher.get_error() or mask


def _work(tokenizer: LLTokenizer, connection: socket.socket) -> None:
    stream = connection.makefile("rb")
    memory_bytes, seconds, completions = pickle.load(stream)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # a crash may quote the client's schema
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + memory_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    matchers = _Matchers(tokenizer, completions)
    while stream.peek(1):
        signal.setitimer(signal.ITIMER_PROF, seconds)  # counts CPU time, so a busy machine refuses no schema
        connection.sendall(pickle.dumps(matchers.advance(*pickle.load(stream))))


def _main(control: socket.socket) -> None:
    """Ends when the server does. The server's signals are ignored, because it then still finishes its requests."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    tokenizer = _read_tokenizer()
    control.send(b"\n")
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            if not os.fork():
                try:
                    control.close()
                    _work(tokenizer, connection)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    _main(socket.socket(fileno=int(sys.argv[1])))
