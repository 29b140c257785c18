"""Waiting for nodes, against a scripted autoscaler. benchmarks/cluster/end_to_end.py uses Ray's own."""

import itertools
from unittest import mock

import pytest

from search_spaces.devices import DeviceSection, find_device
from tuner.workers.cluster import demand
from tuner.workers.cluster.demand import Claims
from tuner.workers.ray_adapter import AutoscalerReport

TYPED, PLAIN = {"CPU": 1, "GPU": 2, "accelerator_type:H100": 0.001}, {"CPU": 1, "GPU": 2}


class Cluster:
    """It starts a node for the claims that it `serves`, which takes 100 s. Each pause of the waiter takes 5 s."""

    def __init__(self, monkeypatch, serves=(), *, adds_nodes=True, failures=(), is_usable=True):
        self.now, self.asked, self.pending, self.notes, self.starting_since = 0, [], [], [], None
        self.serves, self.adds_nodes, self.failures, self.is_usable = serves, adds_nodes, list(failures), is_usable
        self.ray = mock.Mock(cancel=self._cancel, wait=lambda requests, timeout: (requests * self.has_node, []))
        monkeypatch.setattr(demand, "time", mock.Mock(monotonic=lambda: self.now, sleep=self._pass_time))
        monkeypatch.setattr(demand, "autoscaler_report", self._report)

    @property
    def has_node(self):
        return self.starting_since is not None and self.now >= self.starting_since + 100

    def wait(self, *, after_a_loss=False):
        choices, has_come = [[TYPED], [PLAIN]], lambda: self.has_node and self.is_usable
        waiter = demand.NodeDemand(self)
        if after_a_loss:
            waiter.note_lost_node()
        return waiter.wait(choices, has_come, self.notes.append, is_needed=True)

    def start(self, labels, claim, function):
        self.asked.append(claim)
        self.pending.append(claim)
        self.starting_since = self.now if claim in self.serves else None
        return claim

    def living_nodes(self):
        return dict.fromkeys(["head", "new"] if self.has_node else ["head"])

    def check_open(self):
        pass

    def _cancel(self, request):
        self.pending.remove(request)

    def _pass_time(self, _):
        self.now += 5

    def _report(self):
        return AutoscalerReport(self.now, self.adds_nodes, self.starting_since is not None, self.failures)


@pytest.mark.parametrize(("serves", "asked"), [([TYPED, PLAIN], [TYPED]), ([PLAIN], [TYPED, PLAIN])])
def test_a_slow_node_is_waited_for_and_the_named_type_is_asked_for_first(monkeypatch, serves, asked):
    cluster = Cluster(monkeypatch, serves)
    assert cluster.wait() is None
    assert (cluster.asked, cluster.pending) == (asked, [])
    assert cluster.notes[0] == "asking the cluster for a node with 2 GPU of type H100, and waiting up to 15m00s"


@pytest.mark.parametrize(
    ("options", "said", "seconds"),
    [
        ({}, "the autoscaler starts no node with 2 GPU: it has no such type", 50),
        ({"failures": ["out of capacity"]}, "came in 15m00s; the autoscaler says: out of capacity", 905),
        ({"serves": [TYPED], "is_usable": False}, "the node that came cannot be used", 100),
    ],
)
def test_a_wait_in_vain_ends_with_its_reason_and_leaves_no_request(monkeypatch, options, said, seconds):
    cluster = Cluster(monkeypatch, **options)
    assert said in cluster.wait()
    assert (cluster.now, cluster.pending) == (seconds, [])


def test_an_autoscaler_is_given_time_to_notice_a_lost_node(monkeypatch):
    cluster = Cluster(monkeypatch)
    assert "starts no node" in cluster.wait(after_a_loss=True)
    assert cluster.now == 90 + 50


def test_a_fixed_cluster_is_waited_for_only_if_the_user_says_so(monkeypatch):
    cluster = Cluster(monkeypatch, adds_nodes=False)
    assert (cluster.wait(), cluster.now, cluster.asked) == ("", 0, [])
    monkeypatch.setenv("TUNER_NODE_WAIT", "10m")
    assert "came in 10m00s" in cluster.wait()
    assert cluster.now == 605


def test_an_interrupt_withdraws_the_request(monkeypatch):
    cluster = Cluster(monkeypatch, [TYPED])
    cluster.check_open = mock.Mock(side_effect=itertools.chain([None], [KeyboardInterrupt]))
    with pytest.raises(KeyboardInterrupt):
        cluster.wait()
    assert (cluster.asked, cluster.pending) == ([TYPED], [])


def test_a_device_is_asked_for_by_rays_names(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    types = {"a100-80gb": "A100", "a10": "", "l4": "L4", "mi300x": "AMD-Instinct-MI300X-OAM", "rtx-4090": ""}
    assert {name: Claims(find_device(DeviceSection(name=name))).named_accelerator() for name in types} == types
    claims = Claims(find_device(DeviceSection(name="ai100-ultra")))
    assert claims.choices(4, "") == [[{"CPU": 1, "ai100-ultra": 4}, {"CPU": 1, "qaic": 4}]]
    for nodes in ([{"CPU": 2}], [{"CPU": 2}, {"qaic": 4}], [{"CPU": 2}]):  # a node with the devices comes and goes
        claims.learn_resource(nodes)
    assert claims.choices(4, "") == [[{"CPU": 1, "qaic": 4}]]
