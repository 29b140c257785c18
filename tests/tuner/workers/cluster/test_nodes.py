"""Finding and awaiting nodes, against a scripted autoscaler. benchmarks/cluster/end_to_end.py uses Ray's own."""

import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from compile_backends.base.interface import Toolchain
from search_spaces.devices import DeviceSection, find_device
from search_spaces.errors import InputError
from search_spaces.machine import Machine
from search_spaces.study_file.definition import parse_definition
from storage.home import Home
from tuner.study.problem import make_planner
from tuner.study.setup import Platform
from tuner.workers.cluster import demand
from tuner.workers.cluster.connection import advise, lasting
from tuner.workers.cluster.demand import Claims
from tuner.workers.cluster.survey import Member, Survey
from tuner.workers.cluster.transfer import NodeHome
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


def survey_of(device_name, ray_type):
    """A study for an H100, on a cluster of one node."""
    definition = parse_definition({"device": "h100", "backend": {"name": "command", "run": ["true"]}})
    survey = Survey(mock.Mock(), definition, make_planner(definition, Path(), None))
    platform = Platform(
        Toolchain({}, "", ["0"], device_name=device_name), replace(Machine.here(), accelerator=ray_type)
    )
    survey.members = lambda: [Member(NodeHome("worker", "id", survey.driver.home), platform, {"GPU": 1}, "GPU")]
    survey._await_first = lambda *_: None
    return survey, platform


@pytest.mark.parametrize("names", [("Tesla T4", ""), ("", "T4")])
def test_a_new_study_does_not_measure_on_another_gpu_than_it_names(names):
    survey, platform = survey_of(*names)
    with pytest.raises(InputError, match="T4, and the study is for h100"):
        survey.choose(compile_only=False)
    assert survey.choose(compile_only=True) == survey.choose(compile_only=False, like=platform) == platform


@pytest.mark.parametrize("names", [("NVIDIA H100 PCIe", "H100"), ("", "")])
def test_the_studys_gpu_or_an_unnamed_one_is_used(names):
    survey, platform = survey_of(*names)
    assert survey.choose(compile_only=False) == platform


@pytest.fixture
def upload(tmp_path, monkeypatch):
    (folder := tmp_path / "working_dir_files" / "_ray_pkg_1" / "studies").mkdir(parents=True)
    (folder / "study.yaml").write_text("name: a")
    (folder.parent / "run.sh").write_text("echo 1")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"metadata": {"job_submission_id": "first"}}))
    monkeypatch.chdir(folder)
    return folder.parent


def test_a_studys_files_outlast_the_upload_and_a_later_job_restores_them(upload, tmp_path):
    file = lasting(Path("study.yaml"), home := Home(tmp_path / "home"))
    assert home.folder in file.parents
    shutil.rmtree(home.folder)
    lasting(None, home)
    shutil.rmtree(upload)
    assert (file.read_text(), (file.parent / "../run.sh").read_text()) == ("name: a", "echo 1")


def test_other_files_are_left_where_they_are(upload, tmp_path, monkeypatch):
    home = Home(tmp_path / "home")
    for file in (tmp_path / "elsewhere.yaml", Path("absent.yaml")):
        assert lasting(file, home) == file
    assert lasting(Path("study.yaml"), Home(upload / "home")) == Path("study.yaml")
    monkeypatch.delenv("RAY_JOB_CONFIG_JSON_ENV_VAR")
    assert lasting(Path("study.yaml"), home) == Path("study.yaml")


def test_a_job_is_warned_if_it_ignores_the_cluster_or_will_lose_its_files(upload, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TUNER_HOME", str(tmp_path))
    advise("auto", Home(tmp_path))
    assert not caplog.text
    advise(None, Home(upload / "home"))
    assert "--ray-address auto" in caplog.text
    assert "set TUNER_HOME" in caplog.text
