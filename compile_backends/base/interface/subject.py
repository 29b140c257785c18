"""What every part of a backend knows: what the study tunes, and on what."""

import functools
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from search_spaces.devices import Device
from search_spaces.machine import Machine
from search_spaces.model_source import ModelSource
from search_spaces.shapes.reader import read_shape
from search_spaces.shapes.shape import ModelShape
from search_spaces.workload import Workload


@dataclass(frozen=True)
class Subject:
    """What a study tunes, and on what."""

    model: ModelSource | None
    device: Device
    workload: Workload
    folder: Path = Path()  # the study file's folder, where relative paths start
    python: str = sys.executable  # the interpreter that runs the backend's worker
    options: Mapping[str, Any] = field(default_factory=dict)  # the rest of the `backend` section
    space: Mapping[str, Any] = field(default_factory=dict)  # as given, for backends whose knobs are the user's
    machine: Machine = field(default_factory=Machine.here)  # the machine that runs are made on
    served: bool = False  # trials load the backend's server with traffic, and do not time full batches
    has_real_text: bool = False  # the requests are a trace's own prompts, and not random tokens
    memory_limit_bytes: int | None = None  # the study's limit for one device, for an engine that fills what it is given
    baseline: Mapping[str, Any] = field(default_factory=dict)  # as given, for backends whose knobs name files


class HasSubject:
    """Keeps the subject for the interfaces in this folder."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @property
    def model(self) -> ModelSource:
        assert self.subject.model is not None, "only for backends that need a model"
        return self.subject.model

    @functools.cached_property
    def shape(self) -> ModelShape:
        """Raises InputError, with the reason, for a model that cannot be sized."""
        return read_shape(self.model.config, self.model.stored)
