"""Runs the `tuner` command in a process of its own or, faster, in this one. Only the first can start Ray."""

import contextlib
import io
import json
import subprocess
import sys
from unittest import mock

COMMAND = [sys.executable, "-P", "-m", "tuner"]

_WITH_A_TERABYTE_FREE = """
import runpy, shutil
disk_usage = shutil.disk_usage
shutil.disk_usage = lambda path: disk_usage(path)._replace(free=1 << 40)
runpy.run_module("tuner", run_name="__main__")
"""
# For hollow checkpoints: a study asks for the real model's disk space, though the stand-ins write almost nothing.
ON_A_LARGE_DISK = [sys.executable, "-P", "-c", _WITH_A_TERABYTE_FREE]


def tuner(*arguments, expect=0, command=COMMAND, **options):
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def tuner_in_process(*arguments, expect=0):
    from tuner.cli.app import run_app

    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["tuner", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            run_app()
        except SystemExit as end:
            code = end.code or 0
    assert code == expect, out.getvalue() + err.getvalue()
    return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())


def show(name):
    return json.loads(tuner_in_process("show", name, "--json").stdout)
