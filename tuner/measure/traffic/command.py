"""How the tuner starts a served run.

with reserved_port() as port:
    server = backend.server(config, folders, port, scratch)
    supervise(served_run(server, port, request, another_scratch), ...)
"""

import contextlib
import pickle
import random
import socket
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from compile_backends.base.command import Command, module_arguments
from compile_backends.base.deployment import Server
from tuner.measure.traffic.exam import shell_variables
from tuner.measure.traffic.request import TrafficRequest

_PORTS = range(20_000, 32_000)  # below those that the system gives to outgoing connections


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """Yields a free TCP port that no other served run is given meanwhile, even before the server has bound it."""
    for port in random.SystemRandom().sample(_PORTS, 100):
        # Holding the UDP port of the same number is the reservation, and does not hinder the server.
        with socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                continue
            yield port
            return
    raise OSError("no port is free on loopback")


def served_run(server: Server, port: int, request: TrafficRequest, scratch: Path) -> Command:
    """The command that starts the server, measures it, stops it, and writes `harness.REPORT_FILE` in `scratch`."""
    job = scratch.absolute() / "traffic.pickle"
    job.write_bytes(pickle.dumps((request, port, replace(server, variables={}))))
    libraries = Path(psutil.__file__).parents[1]
    python, *arguments = module_arguments(sys.executable, "tuner.measure.traffic", libraries, job, *server.arguments)
    kept = shell_variables(server.variables) if request.exam and request.exam.command else {}
    # The variables are the server's, so the client's interpreter must ignore them.
    return Command([python, "-I", "-S", *arguments], {**server.variables, **kept}, server.folder)
