"""Builds with the IREE backend, without Ray or a database."""

from dataclasses import replace
from pathlib import Path

import iree.compiler
import iree.runtime as rt

from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.cpu_knobs import STACK_FLAG
from compile_backends.iree.kernels.cpu.panel_linear import PanelLinear
from compile_backends.iree.kernels.operands import Matrix
from compile_backends.iree.mlir.module import Module
from compile_backends.iree.mlir.tensors import TensorType
from compile_backends.iree.mlir.values import F32, TYPES
from compile_backends.iree.runtime.engine import PagedGenerator
from compile_backends.iree.runtime.settings import MODULE_FILE, WEIGHTS_FILE
from compile_backends.iree.targets import target_flags
from compile_backends.iree.weights.convert import _encode
from search_spaces.model.source import find_model
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_config, parse_space
from storage.artifact_cache import ArtifactCache, entry_name
from tuner.study.problem import make_planner
from tuner.workers.tasks import Tasks

# Engines are kept from one run of the tests to the next. Their keys cover the compiler and the code that emits them.
KEPT_BUILDS = Path(__file__).parents[2] / ".pytest_cache" / "builds"
# A process's first engine fixes the threads' stacks. The tests load many, and a later one may have our kernels.
rt.flags.parse_flags(STACK_FLAG)


def backend_for(model, **fields):
    definition = parse_definition({"model": str(model), "backend": "iree", **fields})
    return make_planner(definition, Path(), find_model(str(model), Path()))


def on_cpu(gpu, **knobs):
    """Returns a backend and a config that build and run on this CPU what `gpu` builds for these knobs."""
    config = config_for(gpu, **knobs)
    cpu = IreeBackend(replace(gpu.subject, device=backend_for(gpu.model.location).subject.device))
    plan, settings = gpu.plan(config), replace(gpu.settings(config), driver="local-task", runtime_flags=[])
    cpu.plan, cpu.settings, cpu._weights_step = lambda _: plan, lambda _: settings, lambda _: gpu._weights_step(config)
    return cpu, config_for(cpu, tp_degree=config["tp_degree"])


def config_for(backend, **knobs):
    return parse_config(parse_space(backend.knobs(), {}), knobs, "baseline")


def build(backend, steps, folder, given=None, cache=None):
    tasks = Tasks(backend, ArtifactCache(cache or folder / "cache"), folder / "log", 1, 1 << 40, 600, 600)
    built = tasks.build({entry_name(step.name, step.key): step for step in steps}, given or {})
    assert not built.failure, (folder / "log").read_text()[-3000:]
    return built


def compiled_product(layout, plan, device):
    """Returns a function that multiplies rows by a matrix, with our kernel for this layout."""
    module = Module()
    module.export(
        "product",
        lambda x, **arrays: PanelLinear(module, plan, 1e-5).project(x, Matrix(layout, arrays)),
        x=TensorType((None, layout.inputs), F32),
        **{kind: TensorType(array.shape, TYPES[array.element]) for kind, array in layout.arrays.items()},
    )
    flags = [*target_flags(device, 1), "--iree-llvmcpu-fail-on-out-of-bounds-stack-allocation=false"]
    compiled = rt.load_vm_flatbuffer(iree.compiler.compile_str(str(module), extra_args=flags), driver="local-sync")

    def product(x, weight, balance=None):
        return compiled.product(x, *(array for _, array in _encode(layout, weight, balance))).to_host()

    return product


def load_engine(backend, config, folder):
    folders = build(backend, backend.build_steps(config, backend.probe()), folder, cache=KEPT_BUILDS).folders
    return PagedGenerator(folders["module"] / MODULE_FILE, folders["weights"] / WEIGHTS_FILE, backend.settings(config))
