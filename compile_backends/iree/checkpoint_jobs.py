"""`checkpoint_jobs JOB OUTPUT`: the build steps that read the checkpoint, as a process that can be supervised."""

import json
import sys
from pathlib import Path

from compile_backends.harness import write_json
from compile_backends.iree.model.architecture import Architecture
from compile_backends.iree.model.reference import reference_perplexity
from compile_backends.iree.weights.checkpoint import Checkpoint
from compile_backends.iree.weights.convert import convert, write_archive
from compile_backends.iree.weights.layout import WeightLayout


def main(job_file: Path, output: Path) -> None:
    job = json.loads(job_file.read_text())
    model = Architecture.from_config(job["config"])
    checkpoint = Checkpoint(Path(job["checkpoint"]), model)
    if "windows" in job:
        write_json(output, reference_perplexity(checkpoint, model, job["windows"]))
    else:
        write_archive(output, convert(checkpoint, WeightLayout(model, **job["layout"])))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
