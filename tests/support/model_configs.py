"""Completes models' configs with the product's own script, in one child process for all tests.

The product starts a child for each config, which spends two seconds on importing transformers.
"""

import atexit
import functools
import json
import subprocess
import sys

from search_spaces.model.config import _COMPLETE

_RUN_FOR_EACH_LINE = """
import contextlib, io, json, sys, traceback
for line in sys.__stdin__:
    sys.stdin, printed = io.StringIO(json.loads(line)), io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            exec(sys.argv[1], {})
        answer = printed.getvalue().splitlines()[-1], None
    except Exception:
        answer = None, traceback.format_exc()
    print(json.dumps(answer), flush=True)
"""


@functools.cache
def _child():
    command = [sys.executable, "-P", "-c", _RUN_FOR_EACH_LINE, _COMPLETE]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(child.kill)
    return child


@functools.cache
def complete_in_shared_child(config):
    """Takes and returns JSON, as `search_spaces.model.config._complete` does."""
    print(json.dumps(config), file=_child().stdin, flush=True)
    completed, error = json.loads(_child().stdout.readline())
    if error:
        raise subprocess.CalledProcessError(1, "complete", stderr=error)
    return completed
