"""A user at a shell on a cluster's head, with studies whose trials say where they ran and can be made to hang."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.cluster.started import StartedCluster

_PATIENCE_SECONDS = 300
_COMPILE = 'echo $1 > "$2/x"\n'
_RUN = """echo "$1 ${{NODE_NAME:-head}}" >> {ledger}
while [ -e {ledger}-hang-$1 ]; do sleep 0.2; done
echo "speed $(cat "$2/x")"
"""


class User:
    def __init__(self, cluster: StartedCluster, folder: Path) -> None:
        self.cluster, self.home, self.folder, self._outside = cluster, folder / "home", folder / "project", folder
        self.folder.mkdir()
        self.variables = cluster.variables | {"TUNER_HOME": str(self.home), "TUNER_INTERFERENCE_LIMIT": "100%"}

    def write_study(self, name: str, trials: int = 3, **more: Any) -> str:
        """Writes a study of the knob x, from 1 up, and returns its file's name. A trial's throughput is x."""
        scripts = {"compile": _COMPILE, "run": _RUN.format(ledger=self._outside / name)}
        for kind, script in scripts.items():
            (self.folder / f"{name}-{kind}.sh").write_text(script)
        (self._outside / name).touch()
        backend: dict[str, Any] = {kind: ["sh", f"{name}-{kind}.sh", "{x}", "{artifact}"] for kind in scripts}
        backend |= {"name": "command", "metrics": {"throughput": r"speed (\d+)"}}
        study = {
            "name": name,
            "backend": backend,
            "space": {"x": list(range(1, trials + 1)), "tp_degree": 1},
            "sampler": "grid",
        }
        (self.folder / f"{name}.json").write_text(json.dumps(study | {"confirmation": {"rounds": 0}} | more))
        return f"{name}.json"

    def hang(self, name: str, x: int) -> Path:
        """Makes the runs of this config hang until the returned file is removed."""
        (flag := self._outside / f"{name}-hang-{x}").touch()
        return flag

    def runs(self, name: str, x: int | None = None) -> list[str]:
        """Returns the node of each run that has started, in order."""
        rows = [line.split() for line in (self._outside / name).read_text().splitlines()]
        return [node for its_x, node in rows if x in (None, int(its_x))]

    def start(self, *arguments: str, **variables: str) -> "subprocess.Popen[str]":
        command, pipe = [sys.executable, "-P", "-m", "tuner", *arguments], subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.folder, env=self.variables | variables, stdout=pipe, stderr=pipe, text=True
        )

    def outcomes(self, name: str) -> list[str]:
        return [trial["outcome"] for trial in self.show(name)["trials"]]

    def show(self, name: str) -> Any:
        return json.loads(self.start("show", name, "--json").communicate()[0])


def finish(driver: "subprocess.Popen[str]", expect: int = 0) -> str:
    """Waits for the command, checks its exit code, and returns what it said on standard error."""
    said = driver.communicate(timeout=_PATIENCE_SECONDS)[1]
    assert driver.returncode == expect, f"exit code {driver.returncode}:\n{said}"
    return said


def seconds_until(condition: Callable[[], object]) -> float:
    started = time.monotonic()
    while not condition():
        assert time.monotonic() < started + _PATIENCE_SECONDS, "what was waited for did not happen"
        time.sleep(0.5)
    return time.monotonic() - started
