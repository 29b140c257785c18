import signal
import socket
import subprocess
import sys
import time
from unittest import mock

import pytest

from storage.database import Database
from storage.home import Home
from storage.lease import LeaseError
from storage.schema import LEASES
from tests.support.cli import tuner_in_process
from tests.support.stored import SPACE, add, ended

pytestmark = pytest.mark.usefixtures("quick_leases")


def claimed(study, host):
    """Leaves the lease as if its driver had died on a host that this machine cannot see."""
    with study.lease, study.engine.connect() as connection:
        now = connection.execute(LEASES.select()).one().renewed_at
    with study.engine.begin() as connection:
        connection.execute(LEASES.update().values(token="dead", host=host, pid=1, renewed_at=now))


def test_a_second_driver_is_refused_and_cannot_write(database):
    with database.open("one").lease:
        with pytest.raises(LeaseError, match="already running"), database.open("one").lease:
            pass
        with pytest.raises(LeaseError, match="another driver"):
            database.open("one").add_trial({}, SPACE)
    assert database.open("one").lease.holder is None
    assert not Home.find().journals("first").exists()


def test_a_driver_on_another_host_holds_the_study_whatever_its_clock_says(database):
    with mock.patch("socket.gethostname", return_value="elsewhere"):
        first = database.open("one").lease.__enter__()
    with (
        mock.patch("time.time", return_value=time.time() + 3600),
        pytest.raises(LeaseError, match="on elsewhere"),
        database.open("one").lease,
    ):
        pass
    first.__exit__()


def test_a_container_with_the_same_host_name_is_not_taken_for_dead(database, tmp_path):
    with database.open("one").lease:
        other = Database(Home(tmp_path / "another")).open("one")
        with pytest.raises(LeaseError, match="already running"), other.lease:
            pass


def test_a_dead_driver_that_cannot_be_seen_is_waited_out(database, monkeypatch):
    host = socket.gethostname()  # a container that restarted without its files, and has a process 1 again
    claimed(study := database.open("one"), host)
    assert study.lease.holder == f"process 1 on {host}"
    monkeypatch.setattr("storage.lease.EXPIRY_SECONDS", 0.3)
    with study.lease:
        assert add(study).number == 0


def test_a_driver_that_has_lost_its_lease_writes_nothing(database):
    with (study := database.open("one")).lease:
        trial = study.add_trial({}, SPACE)
        with study.engine.begin() as connection:
            connection.execute(LEASES.update().values(token="usurper", host="elsewhere"))
        for write in (lambda: add(study), lambda: study.save_trial(ended(trial)), study.update):
            with pytest.raises(LeaseError, match="another driver"):
                write()
    assert study.trials() == [trial]
    assert "elsewhere" in study.lease.holder
    assert not Home.find().journals("first").exists()


DRIVER = """
import signal, sys, time
import storage.lease
from storage.database import Database
from storage.database import Database
from storage.home import Home
signal.signal(signal.SIGINT, signal.SIG_IGN)
storage.lease.RENEW_SECONDS = 0.05
while True:
    try:
        with Database(Home.find()).open("one").lease:
            print("holding", flush=True)
            time.sleep(100)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        input()
"""


def test_a_driver_in_the_background_is_stopped_and_a_killed_one_frees_the_study_at_once(database):
    with subprocess.Popen([sys.executable, "-c", DRIVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        try:
            assert driver.stdout.readline() == b"holding\n"
            assert "`tuner stop one` first" in tuner_in_process("delete", "one", expect=1).stderr
            assert "Stopped one" in tuner_in_process("stop", "one").stdout
            assert driver.stdout.readline() == b"interrupted\n"
            assert "is not running" in tuner_in_process("stop", "one").stdout
            driver.stdin.write(b"\n")
            driver.stdin.flush()
            assert driver.stdout.readline() == b"holding\n"
            assert str(driver.pid) in database.open("one").lease.holder
        finally:
            driver.send_signal(signal.SIGKILL)
    assert database.open("one").lease.holder is None
