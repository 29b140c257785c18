"""Served runs of the stand-in server, which only sleeps."""

import json
import sys
from pathlib import Path

from compile_backends.base.deployment import Server
from compile_backends.harness import REPORT_FILE, Report
from tuner.measure.traffic.command import reserved_port, served_run
from tuner.workers.supervisor import supervise

QUEUEING_SERVER = Path(__file__).parents[1] / "stand_ins" / "queueing" / "queueing_server.py"


def run_served(scratch, request, *options, vocabulary=None, wrapper=()):
    """Returns how the run ended, its report if it left one, and the port that it used."""
    with reserved_port() as port:
        arguments = [*wrapper, sys.executable, "-S", QUEUEING_SERVER, f"--port={port}", *options]
        command = served_run(Server(arguments, vocabulary=vocabulary), port, request, scratch)
        ended = supervise(command, scratch / "log", 900, 1 << 32)
    report = scratch / REPORT_FILE
    return ended, Report(**json.loads(report.read_text())) if report.exists() else None, port
