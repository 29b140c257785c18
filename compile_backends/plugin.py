"""What a backend imports, whether it is ours or in another package. docs/plugins.md describes each name."""

from compile_backends.base import log_figures, shell, user_files
from compile_backends.base.command import Command, ask, module_arguments, package_versions, task_command
from compile_backends.base.command_line import CommandLine
from compile_backends.base.deployment import EVERY_ADDRESS, LOOPBACK, PORT, Container, Counters, Deployment, Server
from compile_backends.base.engine import EngineBackend, Site
from compile_backends.base.export_files import SERVE_COMMAND, ServedModel, copy_code, server_bytes, write_run_script
from compile_backends.base.frameworks import OFFLINE, FrameworkPlanner, TransformersBackend
from compile_backends.base.interface import (
    ANALYSIS_FILE,
    PERPLEXITY_FILE,
    USUAL_BATCH_SIZE,
    Backend,
    BuildStep,
    Folders,
    Pace,
    Planner,
    RunningCommand,
    Subject,
    Toolchain,
    find_cards,
    shape_of,
)
from compile_backends.base.key_guard import VLLM_GUARD, KeyGuard
from compile_backends.base.outcome import Blame, MemoryFigures, Outcome
from compile_backends.base.signature import ONE_LARGE_BUFFER, Depth, Signature, any_of
from compile_backends.base.source_digest import source_digest
from compile_backends.devices.visibility import attached_ids
from compile_backends.harness import Report, Request
from compile_backends.runtime.code_analysis import CodeAnalysis
from compile_backends.runtime.serving.engine import Capacity
from search_spaces.devices import Device
from search_spaces.errors import FieldError, InputError
from search_spaces.knobs import Config, Knob, flag_arguments, variables
from search_spaces.machine import Machine
from search_spaces.memory.profile import Allocation, MemoryProfile, Span
from search_spaces.model.source import ModelSource, find_model
from search_spaces.section import Section
from search_spaces.shapes.gguf import Gguf, GgufTensor, gguf_shape
from search_spaces.shapes.shape import ModelShape
from search_spaces.shared_knobs import SPECULATION_GAINS, shared_knob
from search_spaces.space import Space
from search_spaces.workload import Workload

__all__ = [
    "ANALYSIS_FILE",
    "EVERY_ADDRESS",
    "LOOPBACK",
    "OFFLINE",
    "ONE_LARGE_BUFFER",
    "PERPLEXITY_FILE",
    "PORT",
    "SERVE_COMMAND",
    "SPECULATION_GAINS",
    "USUAL_BATCH_SIZE",
    "VLLM_GUARD",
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
    "EngineBackend",
    "FieldError",
    "Folders",
    "FrameworkPlanner",
    "Gguf",
    "GgufTensor",
    "InputError",
    "KeyGuard",
    "Knob",
    "Machine",
    "MemoryFigures",
    "MemoryProfile",
    "ModelShape",
    "ModelSource",
    "Outcome",
    "Pace",
    "Planner",
    "Report",
    "Request",
    "RunningCommand",
    "Section",
    "ServedModel",
    "Server",
    "Signature",
    "Site",
    "Space",
    "Span",
    "Subject",
    "Toolchain",
    "TransformersBackend",
    "Workload",
    "any_of",
    "ask",
    "attached_ids",
    "copy_code",
    "find_cards",
    "find_model",
    "flag_arguments",
    "gguf_shape",
    "log_figures",
    "module_arguments",
    "package_versions",
    "server_bytes",
    "shape_of",
    "shared_knob",
    "shell",
    "source_digest",
    "task_command",
    "user_files",
    "variables",
    "write_run_script",
]
