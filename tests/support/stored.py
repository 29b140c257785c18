"""A study and trials to put into a database, for tests that run nothing."""

import itertools
import os
import signal

import sqlalchemy as sql

from compile_backends.base.interface import Toolchain
from compile_backends.base.outcome import Outcome
from search_spaces.space import Space
from search_spaces.study_file.definition import parse_definition
from storage.records import StudyRecord
from storage.trials import Verdict, now
from tests.support.facts import measurement

SPACE = Space([], {"size": range(1, 9), "--flag": (None, "O3")})
RECORD = StudyRecord(
    id="first",
    name="one",
    owner="ada@lab",
    definition=parse_definition(
        {"limits": {"memory": "1.5GiB", "time_to_first_token": "10us", "perplexity_increase": None}, "device": "h100"}
    ),
    folder="/",
    model=None,
    backend="any",
    toolchain=Toolchain({"compiler": "1"}, "target", ["0"]),
    space={},
    baseline={},
    memory_limit=1,
    quality_windows=[],
)


def ended(trial, outcome=Outcome.OK, *, objective=None, reason=None, constraints=None, **figures):
    """The trial with one more measurement, and this verdict."""
    verdict = Verdict(outcome=outcome, reason=reason, constraints=constraints or {}, figures={"objective": objective})
    measured = trial.with_measurement(measurement(throughput=objective, started_at=now(), **figures))
    return measured.updated(last_verdict=verdict.updated(measurement=len(trial.measurements)))


def add(study, outcome=Outcome.OK, **fields):
    study.save_trial(trial := ended(study.add_trial({"size": 3, "--flag": None}, SPACE), outcome, **fields))
    return trial


def until_killed(writes, work):
    """Returns True if the work ended before that many statements had changed the database."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return not status
    count = itertools.count()

    @sql.event.listens_for(sql.Engine, "after_cursor_execute", named=True)
    def die(statement, **_):
        if statement.startswith(("INSERT", "UPDATE", "DELETE")) and next(count) == writes:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)
