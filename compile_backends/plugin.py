"""Everything that a backend in another package may import. docs/plugins.md describes each name."""

from compile_backends.base.command import Command, module_arguments
from compile_backends.base.command_line import CommandLine
from compile_backends.base.deployment import PORT, Container, Counters, Deployment, Server
from compile_backends.base.export_files import ServedModel, copy_code, write_run_script
from compile_backends.base.frameworks.backend import TransformersBackend
from compile_backends.base.frameworks.planner import FrameworkPlanner
from compile_backends.base.interface import (
    ANALYSIS_FILE,
    PERPLEXITY_FILE,
    Backend,
    BuildStep,
    CodeAnalysis,
    Folders,
    Planner,
    RunningCommand,
    Subject,
    Toolchain,
)
from compile_backends.base.interpreter import package_versions, task_command
from compile_backends.base.outcome import Blame, MemoryFigures, Outcome
from compile_backends.base.signature import Depth, Signature
from compile_backends.harness import Report, Request
from compile_backends.runtime.serving.engine import Capacity
from search_spaces.devices import Device
from search_spaces.errors import FieldError, InputError
from search_spaces.knobs import Config, Knob, flag_arguments, variables
from search_spaces.machine import Machine
from search_spaces.memory.profile import Allocation, MemoryProfile, Span
from search_spaces.model_source import ModelSource
from search_spaces.section import Section
from search_spaces.shapes.shape import ModelShape
from search_spaces.shared_knobs import shared_knob
from search_spaces.space import Space
from search_spaces.workload import Workload

__all__ = [
    "ANALYSIS_FILE",
    "PERPLEXITY_FILE",
    "PORT",
    "Allocation",
    "Backend",
    "Blame",
    "BuildStep",
    "Capacity",
    "CodeAnalysis",
    "Command",
    "CommandLine",
    "Config",
    "Container",
    "Counters",
    "Deployment",
    "Depth",
    "Device",
    "FieldError",
    "Folders",
    "FrameworkPlanner",
    "InputError",
    "Knob",
    "Machine",
    "MemoryFigures",
    "MemoryProfile",
    "ModelShape",
    "ModelSource",
    "Outcome",
    "Planner",
    "Report",
    "Request",
    "RunningCommand",
    "Section",
    "ServedModel",
    "Server",
    "Signature",
    "Space",
    "Span",
    "Subject",
    "Toolchain",
    "TransformersBackend",
    "Workload",
    "copy_code",
    "flag_arguments",
    "module_arguments",
    "package_versions",
    "shared_knob",
    "task_command",
    "variables",
    "write_run_script",
]
