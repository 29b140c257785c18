from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from compile_backends.base.interface import Toolchain
from search_spaces.errors import InputError
from search_spaces.machine import Machine
from search_spaces.study_file.definition import parse_definition
from tuner.study.problem import make_planner
from tuner.study.setup import Platform
from tuner.workers.cluster.survey import Member, Survey
from tuner.workers.cluster.transfer import NodeHome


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
