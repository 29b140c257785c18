"""Runs one process per card. Rank 0 has the other ranks repeat each call; as a program, this module is such a rank.

Only rank 0 runs the harness. It runs as many rounds as it has time for, so separate harnesses would fall out of step.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from compile_backends.runtime.frameworks.job import Job

_LAUNCH = Path(__file__).parents[2] / "runtime" / "launch.py"


class Ranks:
    rehearsals = 3  # the same number as in the vendor's own benchmark

    def __init__(self, job: Job, others: Sequence[subprocess.Popen[str]]) -> None:
        self._others = others
        self._tell(job)
        self._own = _load(job)
        self.vocabulary, self.context = self._own.vocabulary, job["settings"]["max_context"]

    def decode(self, prompts: Sequence[Sequence[int]], count: int, streamer: Any = None) -> None:
        self._tell(["decode", prompts, count])
        self._own.decode(prompts, count, streamer)

    def logits(self, tokens: Sequence[int]) -> Any:
        self._tell(["logits", tokens])
        return self._own.logits(tokens)

    def save_ranges(self) -> None:
        self._tell(["save_ranges"])
        self._own.save_ranges()

    def peak_bytes(self) -> int:
        """The peak memory of the first card, which gets the largest share of anything that does not divide evenly."""
        return int(self._own.peak_bytes())

    def _tell(self, message: object) -> None:
        line = json.dumps(message) if self._others else ""
        for other in self._others:
            print(line, file=other.stdin, flush=True)


@contextmanager
def start(job: Job) -> Iterator[Ranks]:
    others, count = [], job["settings"]["tp_degree"]
    if count > 1:
        os.environ.update(WORLD_SIZE=str(count), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(_free_port()), **_rank(0))
        command = [sys.executable, str(_LAUNCH), __name__]
        for number in range(1, count):
            others.append(subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=os.environ | _rank(number)))
    ending = threading.Event()
    for other in others:
        threading.Thread(target=_end_with, args=(other, others, ending), daemon=True).start()
    try:
        yield Ranks(job, others)
        for other in others:
            assert other.stdin is not None
            other.stdin.close()
        if any(other.wait() for other in others):
            sys.exit("another rank failed")
    finally:
        ending.set()
        for other in others:
            other.kill()


def _end_with(rank: subprocess.Popen[str], others: Sequence[subprocess.Popen[str]], ending: threading.Event) -> None:
    """Ends every process if `rank` fails, since the others would wait for it for ever inside a collective."""
    if (code := rank.wait()) and not ending.is_set():
        ending.set()
        for other in others:
            other.kill()
        os._exit(code if code > 0 else 128 - code)


def _rank(number: int) -> dict[str, str]:
    """The variables that give a process its rank. Synapse uses the card at that place in HABANA_VISIBLE_MODULES."""
    return {"RANK": str(number), "LOCAL_RANK": str(number)}


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def _load(job: Job) -> Any:
    from compile_backends.gaudi.runtime.model import GaudiModel

    return GaudiModel(job)


if __name__ == "__main__":
    model = _load(json.loads(sys.stdin.readline()))
    for method, *arguments in map(json.loads, sys.stdin):
        getattr(model, method)(*arguments)
