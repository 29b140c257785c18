"""Finds a backend by name: ours, and those that other packages register under `tuner.backends`."""

import contextlib
from importlib.metadata import EntryPoint, entry_points

from compile_backends.base.interface import Planner
from compile_backends.base.signature import Signature
from search_spaces.errors import FieldError, hint

_GROUP = "tuner.backends"
_BUILT_IN = {
    "iree": "compile_backends.iree.backend:IreeBackend",
    "iree-module": "compile_backends.iree_module.backend:IreeModuleBackend",
    "command": "compile_backends.command.backend:CommandBackend",
    "server": "compile_backends.server.backend:ServerBackend",
    "neuron": "compile_backends.neuron.backend:NeuronBackend",
    "qaic": "compile_backends.qaic.backend:QaicBackend",
    "gaudi": "compile_backends.gaudi.backend:GaudiBackend",
    "pytorch": "compile_backends.pytorch.backend:PytorchBackend",
    "llama-cpp": "compile_backends.llama_cpp.backend:LlamaCppBackend",
    "vllm": "compile_backends.vllm.backend:VllmBackend",
}


def _built_in() -> dict[str, EntryPoint]:
    return {name: EntryPoint(name, target, _GROUP) for name, target in _BUILT_IN.items()}


def _entry_points() -> dict[str, EntryPoint]:
    """Slow, because it reads every installed package's metadata."""
    return {entry.name: entry for entry in entry_points(group=_GROUP)} | _built_in()


def backend_names() -> list[str]:
    return list(_entry_points())


def find_backend(name: str) -> type[Planner]:
    entries = _built_in() if name.lower() in _BUILT_IN else _entry_points()
    if name.lower() not in entries:
        raise FieldError(("backend",), f"unknown backend {name!r}; {hint(name, entries)}")
    backend: type[Planner] = entries[name.lower()].load()
    return backend


def all_signatures() -> list[Signature]:
    """A log does not say whose it is, and the user's own command may run any toolchain."""
    signatures: list[Signature] = []
    for entry in _entry_points().values():
        with contextlib.suppress(ImportError):  # someone else's broken package must not stop a diagnosis
            signatures += entry.load().signatures
    return signatures
