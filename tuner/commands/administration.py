"""Listing, detaching, stopping and deleting studies. All but detaching work from any host that reaches the database."""

import logging
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from search_spaces.errors import InputError, TunerError
from search_spaces.machine import who_am_i
from search_spaces.privacy.private_files import append_privately
from storage.database import Database
from storage.home import Home
from storage.pruning import remember_winners
from storage.stored_study import StoredStudy
from tuner.output.text import printable
from tuner.study.result import Overview, best_json
from tuner.study.sharing import Sharing

_STOP_WAIT_SECONDS, _POLL_SECONDS = 35, 0.2  # longer than a dead driver's lease lasts
_log = logging.getLogger(__name__)


def overviews(database: Database) -> list[Overview]:
    found = []
    for name in database.names():
        try:
            found.append(Overview.of(database.open(name)))
        except TunerError as error:  # one study must not hide the others
            _log.warning("tuner: %s", printable(f"cannot list {name}: {error}"))
    return found


def overview_json(study: Overview) -> dict[str, Any]:
    return {
        "name": study.record.name,
        "owner": study.record.owner,
        "state": study.state,
        "trials_spent": study.trials_spent,
        "trial_limit": study.record.definition.budget.trial_limit,
        "best": study.best and best_json(Sharing(study.record).shown(study.best), study.is_confirmed),
    }


def stop(database: Database, name: str) -> dict[str, Any]:
    """Asks the study's driver to stop, waits for it to end, and returns the study's state."""
    lease = database.open(name).lease
    if holder := lease.holder:
        lease.ask_to_stop(who_am_i())
        deadline = time.monotonic() + _STOP_WAIT_SECONDS
        while lease.holder == holder:
            if time.monotonic() > deadline:
                raise TunerError(
                    f"asked {holder} to stop {name}, but it still runs; it will stop once it sees the request"
                )
            time.sleep(_POLL_SECONDS)
    return overview_json(Overview.of(database.open(name))) | {"stopped": bool(holder)}


class Deletable(NamedTuple):
    name: str
    description: str  # a few words, for asking the user


def deletable(database: Database, name: str) -> Deletable:
    """Refuses a study that is absent, running or in a newer format. A damaged one may be deleted."""
    try:
        study = Overview.of(database.open(name))
        owner = f", by {printable(study.record.owner)}" if study.record.owner else ""
        description = f"trials done: {study.trials_spent}{owner}"
    except InputError:
        raise
    except TunerError:
        description = "damaged"
    if (lease := database.lease(name)) and (holder := lease.holder):
        raise TunerError(f"{name} is running, as {holder}: `tuner stop {name}` first")
    return Deletable(name, description)


def delete(home: Home, database: Database, study: Deletable) -> dict[str, Any]:
    database.delete(study.name)
    remember_winners(home, database)
    return {"name": study.name, "deleted": True}


def detach(study: StoredStudy, log: Path, *, storage: str | None, may_compile: bool) -> int:
    """Starts the driver, waits until it holds the study's lease, and returns its process id."""
    options = [] if may_compile else ["--no-compile"]
    command = [sys.executable, "-P", "-m", "tuner", "resume", study.record.name, *options]
    # The URL may hold a password, and other users can read a process's arguments.
    environment = os.environ | ({"TUNER_STORAGE": storage} if storage else {})
    with append_privately(log) as output:
        driver = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, start_new_session=True
        )
    while not study.lease.holder and driver.poll() is None:
        time.sleep(_POLL_SECONDS)
    if driver.returncode:
        raise TunerError(f"the driver ended at once: {log.read_text(errors='replace').strip().splitlines()[-1]}")
    return driver.pid
