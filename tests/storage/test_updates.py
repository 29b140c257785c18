"""An update is stored whole or not at all, and Optuna's own tools can read the study afterwards."""

import itertools
import os
import signal

import optuna
import pytest
import sqlalchemy as sql

from storage.database import Database
from storage.home import Home
from storage.records import TrialRecord
from tests.support.changing import NAME, STUDY, Changing, by_x, outcomes
from tuner.output.report.dashboard import read_only_storage
from tuner.search.launch import resuming
from tuner.study.problem import Problem
from tuner.study.steps import build_steps

CHANGES = {"space": {"x": [5, 3, 2]}, "limits": {"memory": "250MiB"}}


def stored():
    database = Database(Home.find())
    study = database.open(NAME)
    found = study.record.definition, study.record.baseline_trial, study.trials()
    database.close()
    return found


def update_until_killed(writes):
    """Returns True if the update ended before that many statements had changed the database."""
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
        with resuming(NAME, {}, update=STUDY | CHANGES):
            os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_update_that_is_killed_leaves_the_study_wholly_old_or_wholly_new(url):
    study = Changing(by_x)
    study.start()
    states = [stored()]
    for writes in itertools.count(0, 5):
        has_ended = update_until_killed(writes)
        states.append(stored())
        if has_ended:
            break
    old, new = states[0], states[-1]
    assert (len(states) > 8, len(old[2]), len(new[2])) == (True, 4, 5)
    assert all(state in (old, new) for state in states)
    study.measured.clear()
    assert outcomes(study.drive(NAME)) == {1: "excluded", 2: "ok", 3: "over_limit", 4: "excluded", 5: "over_limit"}
    assert study.runs() == {5: 1}


def test_optuna_sees_one_set_of_choices_and_the_new_verdicts(url):
    study = Changing(by_x)
    study.start()
    study.update(**CHANGES)
    mirror = optuna.load_study(study_name=NAME, storage=(storage := read_only_storage(Home.find(), url)))
    assert [trial.params.get("x") for trial in mirror.trials] == [None, 2, 3, None, 5]
    assert {trial.distributions["x"].choices for trial in mirror.trials if trial.params} == {(5, 3, 2)}
    assert mirror.best_trial.number == 1
    storage.engine.dispose()


def test_a_result_in_a_dead_drivers_journal_is_judged_under_the_new_limits(home):
    study = Changing(by_x)
    done = study.start().trials[3]
    with (stored_study := Database(Home.find()).open(NAME)).lease:
        stored_study.save_trial(TrialRecord(number=3, config=done.config))
        stored_study.lease.journal.keep("trial 3", {"number": 3, "trial": done.model_dump_json()})
    assert (outcomes(study.update(limits={"memory": "350MiB"}))[4], study.measured) == ("over_limit", [])


def test_a_study_of_the_first_release_keeps_its_builds_in_another_space(monkeypatch):
    study = Changing(by_x)
    with monkeypatch.context() as first_release:  # it recorded no version of a compile's program
        first_release.setattr("compile_backends.shared.user_commands.programs.versions", lambda *_: {})
        trial = study.start(backend={"name": "command", "compile": ["true", "{x}"], "run": ["true"]}).trials[1]
    record = study.update(**CHANGES).record
    assert list(build_steps(Problem.of(record), trial.config)) == list(trial.artifacts.values())
