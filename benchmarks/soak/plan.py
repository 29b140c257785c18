"""What a seed stands for: one study, and the kills that it suffers."""

import contextlib
import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from storage.database import Database
from storage.home import Home
from storage.trials import Purpose
from tuner.study.result import StudyResult

# The moments in the order in which a study meets them, and who may be killed at each. Repeats are weights.
VICTIMS = {
    "start-up": ("driver", "driver", "driver", "worker"),
    "compile": ("driver", "worker", "program"),
    "run": ("driver", "driver", "driver", "worker", "program", "program", "program", "raylet"),
    "recording": ("driver", "driver", "worker"),
    "confirmation": ("driver", "worker", "program"),
}
KILLS = 5


@dataclass(frozen=True)
class Kill:
    moment: str
    victim: str
    share: float  # how far into that moment it comes, from 0 to 1


@dataclass(frozen=True)
class Plan:
    seed: int
    is_served: bool
    on_postgres: bool
    stages: tuple[tuple[Kill, ...], ...]  # the kills under each version of the study file; the second is an update
    updates_midway: bool = False  # the update follows a kill, and does not wait for the study's end


def plan_of(seed: int) -> Plan:
    """Every eight seeds in a row have each combination of plain or served, the two databases, and updated or not."""
    is_served, on_postgres, is_updated = (bool(seed & bit) for bit in (1, 2, 4))
    generator = random.Random(seed)

    def kill(moment: str) -> Kill:
        victims = [*VICTIMS[moment]]
        victims += ["program", "program", "worker", "client"] * (is_served and moment in ("run", "confirmation"))
        victims += ["database"] * (on_postgres and moment in ("run", "recording"))
        victim = generator.choice(victims)
        is_server = victim == "program" and is_served and moment != "compile"
        return Kill(moment, "server" if is_server else victim, generator.random())

    def kills(count: int) -> tuple[Kill, ...]:
        drawn = [kill(moment) for moment in generator.sample([*VICTIMS, *VICTIMS, "run", "run"], count)]
        # The driver goes first, because only a new driver has another start-up.
        return tuple(sorted(drawn, key=lambda kill: ([*VICTIMS].index(kill.moment), kill.victim != "driver")))

    if not is_updated:
        return Plan(seed, is_served, on_postgres, (kills(KILLS),))
    shares = sorted(generator.random() for _ in range(generator.randint(1, 2)))
    updating = tuple(Kill("update", "driver", share) for share in shares)
    is_midway = generator.random() < 0.5
    first = (Kill("recording", "driver", generator.random()),) if is_midway else kills(1)
    return Plan(seed, is_served, on_postgres, (first, updating + kills(KILLS - 1 - len(updating))), is_midway)


# A tiny study whose right results are known, and the ledger that its programs keep.

NAME = "soak"
_PROGRAM = Path(__file__).parents[2] / "tests" / "stand_ins" / "logged" / "logged_program.py"
_BROKEN = 3  # the value of x that the program refuses to compile


@dataclass(frozen=True)
class Version:
    """A version of the study file. Speed grows with the knob x, and so does a plain study's latency."""

    highest: int  # x goes from 1 to this
    limit: int | None  # the highest x that keeps the latency limit

    def verdicts(self, x: int) -> set[str]:
        if x == _BROKEN:
            return {"compile_error", "unsupported"}
        return {"ok", "cut_short"} if self.limit is None else {"ok" if x <= self.limit else "over_limit"}


@dataclass(frozen=True)
class Job:
    """One compile or run, as the program itself logged it. Times are in seconds since the epoch."""

    kind: str
    x: int
    pid: int
    started: float
    ended: float | None


class Study:
    def __init__(self, plan: Plan, folder: Path, url: str | None) -> None:
        self.folder, self.home, self.url, self.is_served = folder, Home(folder / "home"), url, plan.is_served
        # The update widens the space. In a plain study it also moves the limit, so that old verdicts change.
        later = Version(9, None) if plan.is_served else Version(12, 11 if plan.seed & 8 else 4)
        self.versions = [Version(6, None) if plan.is_served else Version(8, 6), later]
        self._ledger = folder / "ledger"
        self._ledger.touch()
        self.home.folder.mkdir()

    def write(self, version: Version) -> Path:
        def command(job: str) -> list[str]:
            return [sys.executable, "-S", str(_PROGRAM), str(self._ledger), job, "{x}", "{artifact}"]

        content: dict[str, Any] = {
            "name": NAME,
            "space": {"x": [*range(1, version.highest + 1)]},
            "budget": {"trials": version.highest},
            "confirmation": {"rounds": 2},
        }
        if self.is_served:
            content["backend"] = {
                "name": "server",
                "compile": command("compile"),
                "serve": [*command("serve"), "{port}"],
            }
            content["workload"] = {"input_tokens": 8, "output_tokens": 2, "rate": "2/s"}
            content["timeouts"] = {"run": "4s"}  # this shortens the loads
        else:
            content["backend"] = {"name": "command", "compile": command("compile"), "run": command("run")}
            content["limits"] = {"time_to_first_token": f"{version.limit}.5s"}
        (file := self.folder / "study.yaml").write_text(json.dumps(content))
        return file

    def jobs(self) -> list[Job]:
        rows = [line.split() for line in self._ledger.read_text().splitlines()]
        ends = {row[3]: float(row[4]) for row in rows if row[0] == "ended"}
        starts = [row[1:] for row in rows if row[0] == "started"]
        return [Job(kind, int(x), int(pid), float(time), ends.get(pid)) for kind, x, pid, time in starts]

    def stored(self) -> tuple[Version, dict[str, Any]] | None:
        """The version in force, and what `tuner show --json` prints with the replays. None until it is stored."""
        database = Database(self.home, self.url)
        try:
            if NAME not in database.names():
                return None
            result = StudyResult.of(database.open(NAME))
        finally:
            database.close()
        (version,) = (each for each in self.versions if each.highest == result.record.definition.budget.trial_limit)
        replays = [run.as_json() | {"trial": run.number} for run in result.runs_for(Purpose.REPLAY)]
        return version, result.as_json() | {"replays": replays}

    def journaled(self) -> list[dict[str, Any]]:
        """The results that a driver has noted in its journal, and has not finished storing."""
        entries = []
        for journal in self.journals():
            with contextlib.suppress(FileNotFoundError, ValueError), journal.open("rb") as file:
                if file.peek().startswith(b"{"):  # otherwise it holds only padding
                    entries.append(json.loads(file.readline()))
        return entries

    def journals(self) -> set[Path]:
        """A driver makes one of these files whenever it takes the study's lease."""
        return set(self.home.folder.glob("journals/*/*"))
