"""A pytest plugin that marks as `slow` the tests named in `tests/slow.txt`, so that `make quick` leaves them out.

`make slow-list` runs every test and writes that list from their durations.
"""

import contextlib
from collections import Counter
from pathlib import Path
from time import monotonic

import pytest

LIST = Path(__file__).parents[1] / "slow.txt"
_SLOW_SECONDS = 0.2
_SLOW_FIXTURE_SECONDS = 2.0  # the next test of the file would pay for it instead, so the whole file is listed


def pytest_addoption(parser):
    parser.addoption("--write-slow-list", action="store_true", help="Rewrite tests/slow.txt from this run.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out by `make quick`; also given to the tests in tests/slow.txt")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    listed = set(LIST.read_text().splitlines())
    for item in items:
        if {item.nodeid, item.nodeid.partition("::")[0]} & listed:
            item.add_marker(pytest.mark.slow)


def _own_clock():
    """Seconds, without those that this thread waited for a core. A busy machine thus gives much the same list."""
    with contextlib.suppress(OSError):
        return monotonic() - int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return monotonic()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    started = _own_clock()
    try:
        return (yield)
    finally:
        item.user_properties.append(("setup", _own_clock() - started))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    started = _own_clock()
    try:
        return (yield)
    finally:
        item.user_properties.append(("call", _own_clock() - started))


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--write-slow-list"):
        slow, files = set(), set()
        for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
            seconds = Counter(dict(getattr(report, "user_properties", ())))
            if seconds["setup"] > _SLOW_FIXTURE_SECONDS:
                files.add(report.nodeid.partition("::")[0])
            elif seconds["setup"] + seconds["call"] > _SLOW_SECONDS:
                slow.add(report.nodeid)
        slow = {test for test in slow if test.partition("::")[0] not in files}
        LIST.write_text("".join(f"{name}\n" for name in sorted(slow | files)))
