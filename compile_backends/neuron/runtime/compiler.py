"""`compiler compile JOB FILE` compiles into FILE's folder. It needs only the model's config, and no device."""

from __future__ import annotations

import json
import logging
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from compile_backends.neuron.runtime import flags
from compile_backends.runtime.cards.neuron import find_programs
from compile_backends.runtime.frameworks.job import Job, run_task

LOGGER, FLAGS_LINE = "Neuron", "Neuron compiler flags: "


class _FlagLog(logging.Handler):
    """A log handler that collects and prints the command lines that the SDK gives the compiler."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()).startswith(FLAGS_LINE):
            self.lines.append(message.removeprefix(FLAGS_LINE))
        print(message, flush=True)


def compile_model(job: Job, file: Path) -> None:
    output = file.parent
    # Scratch inside the output is removed with a killed compile, but the SDK does not quote paths with spaces.
    within = None if re.search(r"[\s'\"\\]", str(output)) else output
    with tempfile.TemporaryDirectory(dir=within) as scratch:
        # By default each compile wipes a shared work folder, and a shared cache replays earlier failures.
        os.environ.update(BASE_COMPILE_WORK_DIR=f"{scratch}/work/", NEURON_COMPILE_CACHE_URL=f"{scratch}/cache")
        os.chdir(scratch)
        (source := Path(scratch) / "source").mkdir()
        (source / "config.json").write_text(json.dumps(job["config"]))
        _export(job, str(source)).save(str(output))
        os.chdir(output)


def _export(job: Job, source: str) -> Any:
    from optimum.neuron.models.auto_model import get_neuron_model_class

    model_class = get_neuron_model_class(job["config"]["model_type"], "text-generation", "inference")
    neuron_config = model_class.get_neuron_config(
        source,
        instance_type=job["instance_type"],
        batch_size=job["batch_size"],
        sequence_length=job["context"],
        tensor_parallel_size=job["tp_degree"],
    )
    for name, value in job["fields"].items():
        if not hasattr(neuron_config, name):
            raise NotImplementedError(f"this release of optimum-neuron has no {name}")
        setattr(neuron_config, name, value)
    # The library has no variable or argument for compiler flags, so its method is replaced.
    arguments = flags.as_text(flags.parse(shlex.split(model_class.get_compiler_args(neuron_config))) | job["flags"])
    model_class.get_compiler_args = classmethod(lambda *_, **__: arguments)
    logger, log = logging.getLogger(LOGGER), _FlagLog()
    logger.setLevel(logging.INFO)
    logger.addHandler(log)
    model = model_class.export(source, neuron_config)
    if lost := flags.not_received(job["flags"], log.lines):
        sys.exit(f"the SDK's log does not show that neuronx-cc was given {flags.as_text(lost)}")
    return model


if __name__ == "__main__":
    find_programs()
    run_task(compile=compile_model)
