"""An update is stored whole or not at all, and Optuna's own tools can read the study afterwards."""

import itertools

import optuna
import pytest

from storage.database import Database
from storage.home import Home
from storage.trial_rows import dump
from storage.trials import Trial
from tests.support.changing import NAME, STUDY, Changing, by_x, outcomes
from tests.support.stored import until_killed
from tuner.output.report.dashboard import read_only_storage
from tuner.search.launch import resuming

CHANGES = {"space": {"x": [5, 3, 2]}, "limits": {"memory": "250MiB"}}


def stored():
    database = Database(Home.find())
    study = database.open(NAME)
    found = study.record.definition, study.record.baseline_trial, study.trials()
    database.close()
    return found


def update():
    with resuming(NAME, {}, update=STUDY | CHANGES):
        pass


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_update_that_is_killed_leaves_the_study_wholly_old_or_wholly_new(url):
    study = Changing(by_x)
    study.start()
    states = [stored()]
    for writes in itertools.count(0, 5):
        has_ended = until_killed(writes, update)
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
    done = study.start().facts[3]
    with (stored_study := Database(Home.find()).open(NAME)).lease:
        stored_study.save_trial(Trial(number=3, config=done.config))
        stored_study.lease.journal.keep("trial 3", {"format_version": 2, "number": 3, "trial": dump(done)})
    assert (outcomes(study.update(limits={"memory": "350MiB"}))[4], study.measured) == ("over_limit", [])
