"""Runs `llama-perplexity`, which ends well even when it has scored nothing, and writes its figure as JSON."""

import json
import re
import subprocess
import sys
from pathlib import Path

from compile_backends.runtime.frameworks.job import Job, run_task

_RUNNING_FIGURE = re.compile(r"\[(\d+)\](-?(?:[\d.]+|nan|inf)),")  # after each window, of all so far


def score(job: Job, file: Path) -> None:
    text = file.with_name("text.txt")
    text.write_text(job["text"], encoding="utf-8")
    command = [*job["arguments"], "--binary-file", str(text)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace", check=False)
    text.unlink()
    figures = _RUNNING_FIGURE.findall(done.stdout)
    if done.returncode or len(figures) < job["windows"]:
        sys.exit(f"error: llama-perplexity scored {len(figures)} windows of text, and exited with {done.returncode}")
    # Now and then the program exits before it has printed its last figure, so every score ends at the one before.
    file.write_text(json.dumps(float(figures[job["windows"] - 1][1])))


if __name__ == "__main__":
    run_task(score=score)
