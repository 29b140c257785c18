"""`compiler export|compile JOB FILE` runs one of the two build steps. They fill FILE's folder, and need no card.

The library's own cache ignores the SDK's version and the ONNX file's content, so each step gives it an empty folder,
and keeps the result under a fixed name.
"""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from QEfficient import QEFFAutoModelForCausalLM

from compile_backends.runtime.frameworks.job import Job, run_task


def export(job: Job, file: Path) -> None:
    """Exports the model to ONNX with continuous batching, which is the only kind that vLLM serves."""
    model = QEFFAutoModelForCausalLM.from_pretrained(job["checkpoint"], continuous_batching=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        graph = Path(model.export(export_dir=str(Path(scratch, "onnx"))))
        graph.rename(file)
        for weights in graph.parent.iterdir():
            if weights.suffix != ".json":
                weights.rename(file.with_name(weights.name))
    shutil.copyfile(Path(job["checkpoint"], "config.json"), file.with_name("config.json"))


def compile_program(job: Job, folder: Path) -> None:
    graph = Path(job["onnx"])
    # The weights are in the ONNX file, so `layerwise` is used to build the model from its config alone.
    model = QEFFAutoModelForCausalLM.from_pretrained(str(graph.parent), continuous_batching=True, layerwise=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        built = Path(model.compile(onnx_path=str(graph), compile_dir=scratch, **job["options"]))
        built.rename(folder)
        # The library's own runner expects this file beside the program.
        built.with_name("specializations.json").rename(folder.with_name("specializations.json"))


if __name__ == "__main__":
    run_task(export=export, compile=compile_program)
