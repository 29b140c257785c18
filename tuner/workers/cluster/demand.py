"""Asks a cluster's autoscaler for nodes, and waits for them.

A request is an empty task that no present node may run. It ends with the driver, however that ends. Ray's
`request_resources` would outlive a killed driver, and would replace the requests of the cluster's other users.
"""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from search_spaces.units import format_duration, format_size
from storage.settings import node_wait_seconds
from tuner.workers.cluster.claims import KIND_RESOURCE, Choice, Claim
from tuner.workers.ray_adapter import autoscaler_report
from tuner.workers.remote import NODE_LABEL, Remote

ROLE_LABEL = "tuner-role"  # the value `build` keeps runs off a node, and `none` keeps all work off it
_DEFAULT_WAIT_SECONDS = 15 * 60
_FIRST_REPORT_SECONDS = 10  # a cluster that has just started may have an autoscaler that has not reported yet
_IDLE_REPORTS = 5  # an autoscaler that starts nothing in this many reports has no such node to give
_NOTICE_SECONDS = 90  # an autoscaler may count on a lost node for this long, and start no other
_POLL_SECONDS, _REMINDER_SECONDS = 0.5, 60
_CHANGE = "TUNER_NODE_WAIT sets the wait"


class Demand:
    def __init__(self, remote: Remote) -> None:
        self._remote, self._given_seconds = remote, node_wait_seconds()
        self._one_wait, self._one_change = threading.Lock(), threading.Lock()
        self._standing: list[Any] = []
        self._served: Choice | None = None  # the request that last brought a node
        self._noticed_by = 0.0  # the time by which the autoscaler should know of the last lost node

    def is_heard(self) -> bool:
        """Whether the cluster has an autoscaler that can add nodes."""
        return bool((report := autoscaler_report()) and report.adds_nodes)

    def note_lost_node(self) -> None:
        self._noticed_by = time.monotonic() + _NOTICE_SECONDS

    def ask_for_more(self, choices: Sequence[Choice], count: int) -> None:
        """Replaces the request for nodes that the study would use, but does not wait for."""
        with self._one_change:
            self._withdraw(self._standing)
            claims = [*(self._served or choices[0])] * count if count > 0 and self.is_heard() else []
            self._standing = self._ask(claims, self._remote.living_nodes())

    def wait(
        self, choices: Sequence[Choice], has_come: Callable[[], bool], tell: Callable[[str], None], *, is_needed: bool
    ) -> str | None:
        """Tries the choices in turn. Returns None once `has_come`, or else the reason, "" if there is no autoscaler."""
        insists = is_needed and self._given_seconds is not None
        with self._one_wait:
            started = time.monotonic()
            while not insists and not autoscaler_report() and time.monotonic() < started + _FIRST_REPORT_SECONDS:
                self._pause()
            if not (is_heard := self.is_heard()) and not insists:
                return None if has_come() else ""
            choices = [self._served] if self._served and self._served in choices else choices
            for choice in choices if is_heard else choices[-1:]:
                try:
                    if self._await(choice, has_come, tell, started, insists=insists and choice is choices[-1]):
                        return None
                except _GivenUpError as error:
                    return str(error)
            return f"the autoscaler starts no node with {_in_words(choice)}: it has no such type, or is at its limit"

    def _await(
        self, choice: Choice, has_come: Callable[[], bool], tell: Callable[[str], None], started: float, insists: bool
    ) -> bool:
        """Returns False if the autoscaler does nothing about this choice."""
        limit = _DEFAULT_WAIT_SECONDS if self._given_seconds is None else self._given_seconds
        known, wanted, idle_reports = self._remote.living_nodes(), _in_words(choice), set[float]()
        if has_come():
            return True
        tell(f"asking the cluster for a node with {wanted}, and waiting up to {format_duration(limit)}")
        requests, reminded = self._ask(choice, known), time.monotonic()
        try:
            while insists or len(idle_reports) < _IDLE_REPORTS:
                self._pause()
                was_run = self._remote.ray.wait(requests, timeout=0)[0]
                if has_come():
                    self._served = choice
                    tell(f"a node has come, after {format_duration(time.monotonic() - started)}")
                    return True
                if was_run:
                    if self._remote.living_nodes().keys() - known.keys():  # another would be no better
                        raise _GivenUpError("the node that came cannot be used")
                    self._withdraw(requests)  # a node came, and has gone again
                    requests, idle_reports = self._ask(choice, known), set()
                report, waited = autoscaler_report(), time.monotonic() - started
                trouble = f"; the autoscaler says: {report.failures[-1]}" if report and report.failures else ""
                if report and time.monotonic() > self._noticed_by:
                    idle_reports = set() if report.is_starting_nodes or trouble else idle_reports | {report.stamp}
                if waited > limit:
                    raise _GivenUpError(f"no node with {wanted} came in {format_duration(limit)}{trouble}; {_CHANGE}")
                if time.monotonic() > reminded + _REMINDER_SECONDS:
                    reminded = time.monotonic()
                    tell(f"still waiting for a node, after {format_duration(waited)}{trouble}")
            return False
        finally:
            self._withdraw(requests)

    def _ask(self, claims: Sequence[Claim], known: Collection[str]) -> list[Any]:
        labels = {NODE_LABEL: f"!in({','.join(known)})", ROLE_LABEL: "!in(build,none)"}
        return [self._remote.start(labels, claim, int) for claim in claims]

    def _withdraw(self, requests: Sequence[Any]) -> None:
        for request in requests:
            self._remote.ray.cancel(request)

    def _pause(self) -> None:
        time.sleep(_POLL_SECONDS)
        self._remote.check_open()


class _GivenUpError(Exception):
    pass


def _in_words(choice: Choice) -> str:
    claim = choice[0]
    words = [f"{amount:g} {name}" for name, amount in claim.items() if name != "memory" and KIND_RESOURCE not in name]
    types = [f"of type {name.removeprefix(KIND_RESOURCE)}" for name in claim if KIND_RESOURCE in name]
    memory = [f"and {format_size(int(claim['memory']))} of RAM"] if "memory" in claim else []
    return " ".join([words[-1], *types, *memory])
