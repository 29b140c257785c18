"""`player OUT SCRIPT...` plays scripts with whichever product is on the path, and keeps all that a user sees."""

import contextlib
import functools
import getpass
import html
import io
import json
import os
import re
import socket
import sys
import tempfile
import traceback
from importlib import metadata
from pathlib import Path

import typer
import yaml

from benchmarks.replay.machine import Machine
from benchmarks.replay.readings import Conditions
from benchmarks.replay.scripts import SCRIPTS
from tests.support.checkpoints import write_checkpoint
from tuner.__main__ import main as tuner_main

_REFUSED = 2
_VARYING = {
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:[\d.]+)?(\+00:00| [A-Z]+)?": "<time>",
    r"(?<![\w.])(?=\d*[a-f])[0-9a-f]{12,64}\b|(?<![\w.])\d{12}(?![\w.])": "<id>",
    r"/tmp/tuner-[\w-]+": "<scratch>",
    r"(?<=--port[= ])[23]\d{4}\b": "<port>",
    r"(?<=tuner )\d+\.\d+\.\d+": "<version>",
    r"(?m) +$": "",
    r"\d+\.\d{10,}": lambda number: f"{float(number[0]):.10g}",  # the last digits depend on the order of sums
}


class User:
    """Works in an empty folder, with an empty TUNER_HOME."""

    def __init__(self, machine, out):
        self._machine, self._out = machine, out
        self._texts = 0
        out.mkdir(parents=True)

    def write(self, study):
        Path("study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))

    def tuner(self, line, **conditions):
        """Runs a command under these `Conditions`. Keeps its exit code, its output and what it started."""
        self._machine.readings.begin(Conditions(**conditions))
        self._machine.started.clear()
        code, stdout, stderr = _run(line.split())
        if code == _REFUSED and line.startswith("run"):  # or the rest of its script would compare only errors
            sys.exit(f"{self._out.name}: {stderr}")
        if "--json" in line and stdout:
            stdout = json.dumps(json.loads(stdout), indent=1, sort_keys=True)
        parts = {"exit code": code, "stdout": stdout, "stderr": stderr, "started": "\n".join(self._machine.started)}
        self._keep(line, "\n".join(f"[{name}]\n{part}" for name, part in parts.items()))

    def look_at(self, name):
        self.tuner(f"show {name}")
        self.tuner(f"show {name} --json")

    def export(self, name, options=""):
        folder = Path(f"export-{self._texts}")
        self.tuner(f"export {name} --out {folder} {options}")
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        self._keep(f"{folder} files", "\n".join(f"[{file} {_mode(file)}]\n{_content(file)}" for file in files))

    def report(self, line):
        """Keeps the text of the page that the command writes."""
        self.tuner(f"{line} --out page.html")
        page = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", Path("page.html").read_text())
        texts = (html.unescape(text).strip() for text in re.split(r"<[^>]*>", page))
        self._keep(f"{line} page", "\n".join(filter(None, texts)))

    def _keep(self, title, text):
        text = text.replace(str(Path.cwd()), "<folder>").replace(f"{getpass.getuser()}@", "<user>@")
        text = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "<host>", text)
        for pattern, steady in _VARYING.items():
            text = re.sub(pattern, steady, text)
        (self._out / f"{self._texts:02} {title.strip().replace('/', ' ')}").write_text(text + "\n")
        self._texts += 1


def _run(arguments):
    sys.argv, code = ["tuner", *arguments], 0
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            tuner_main()
        except SystemExit as end:
            code = end.code or 0
        except Exception:  # two sides that crash alike must not pass for equal
            sys.exit(f"tuner {' '.join(arguments)} crashed:\n{traceback.format_exc()}")
    return code, stdout.getvalue(), stderr.getvalue()


def _mode(file):
    return "executable" if os.access(file, os.X_OK) else "plain"


def _content(file):
    if file.name == "config.json" and "model" not in file.parent.parts:
        return json.dumps(json.loads(file.read_text()), indent=1, sort_keys=True)
    return f"{file.stat().st_size} bytes" if "model" in file.parent.parts else file.read_text()


def _install_plugin(folder):
    (information := folder / "recorded-1.dist-info").mkdir()
    (information / "METADATA").write_text("Name: recorded\nVersion: 1\n")
    entry_point = "recorded = benchmarks.replay.backend:RecordedBackend"
    (information / "entry_points.txt").write_text(f"[tuner.backends]\n{entry_point}\n")
    sys.path.append(str(folder))


def main(out, names):
    # Each is the same on every call, and would take a third of the time.
    metadata.entry_points = functools.cache(metadata.entry_points)
    typer.main.get_command = functools.cache(typer.main.get_command)
    machine = Machine()
    with tempfile.TemporaryDirectory() as scratch:
        _install_plugin(Path(scratch))
        for name in names:
            folder = Path(scratch, name)
            write_checkpoint(folder / "model")
            (folder / "release").write_text("1.0")
            os.environ.update(TUNER_HOME=str(folder / "home"), TUNER_LOCKS=str(folder))
            machine.reset()
            with contextlib.chdir(folder):
                SCRIPTS[name](User(machine, out / name))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
