"""The worker's side of the command line `worker TASK JOB FILE`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Job = dict[str, Any]


def run_task(**tasks: Callable[[Job, Path], object]) -> None:
    """Calls the task that the command line names. FILE is the harness's request, or a build step's output file."""
    task, job_file, file = sys.argv[1:4]
    job = json.loads(Path(job_file).read_text(encoding="utf-8"))
    Path(job_file).unlink()  # the job holds this host's paths, so it must not stay among the artifacts
    tasks[task](job, Path(file))
