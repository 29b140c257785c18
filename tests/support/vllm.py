"""vLLM's planner for well-known architectures."""

from pathlib import Path

from compile_backends.base.interface import Subject
from compile_backends.vllm.planner import VllmPlanner
from search_spaces.devices import DeviceSection, find_device
from search_spaces.study_file.space_parser import parse_config, parse_space
from search_spaces.workload import Workload
from tests.support.estimates import model

DEVICES = {  # one of each platform
    "cpu": "cpu",
    "nvidia": "h100",
    "amd": "mi300x",
    "arc": "arc-pro-b60",
    "gaudi": "gaudi2",
    "neuron": "trn2",
    "qaic": "ai100-pro",
}


def planner(name, device, version=None, count=1, tokens=(128, 64), memory=None, **subject):
    """`name` is that of a well-known model, or a `ModelSource`. `subject` has more fields of the Subject."""
    found = find_device(
        DeviceSection(name=device, count=count, memory=memory or ("64GiB" if device == "cpu" else None))
    )
    workload = Workload(input_tokens=tokens[0], output_tokens=tokens[1])
    source = model(name) if isinstance(name, str) else name
    subject.setdefault("space", {"tp_degree": 1})  # a knob that is searched is passed even at its default
    return VllmPlanner(Subject(source, found, workload, Path(), options={"version": version}, served=True, **subject))


def config_of(planner, **given):
    return parse_config(parse_space(planner.knobs(), {}), given, "baseline")


def single_changes(planner):
    """The baseline with each value of the recommended space in turn."""
    return [config_of(planner, **{name: v}) for name, values in planner.recommended_space().items() for v in values]
