"""The files of an `iree-module` export."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from compile_backends.iree import compiled_for
from compile_backends.iree.deployment import RUNTIME, container
from compile_backends.iree.toolchain import installed_versions
from compile_backends.iree_module.runtime.inputs import file_of
from compile_backends.iree_module.runtime.job import Job
from compile_backends.plugin import Deployment, Subject, copy_code, write_run_script

_USAGE = """```sh
python -m venv .venv && .venv/bin/pip install -r requirements.txt
.venv/bin/python run.py bench
.venv/bin/python run.py call @first.npy @second.npy --out outputs.npz
```

`bench` repeats the trial's measurement with the same code. `call` calls the function once; without inputs it takes the
study's. In `config.json`, `compile_flags` built the module, and `job` has the run-time options."""


def write(
    subject: Subject, job: Job, compile_flags: Sequence[str], variables: Mapping[str, str | None], output: Path
) -> Deployment:
    def carried(file: str, prefix: str = "") -> str:
        shutil.copyfile(file, output / (name := prefix + Path(file).name))
        return name

    portable = replace(
        job,
        module=carried(job.module),
        inputs=[
            text.replace(file, carried(file, f"input{number}-")) if (file := file_of(text)) else text
            for number, text in enumerate(job.inputs)
        ],
        parameters=[(scope, carried(file, f"parameters{n}-")) for n, (scope, file) in enumerate(job.parameters)],
    )
    copy_code(output, RUNTIME, "iree_module/runtime", "runtime/serving/integrity.py")
    write_run_script(output, "compile_backends.iree_module.runtime.cli")
    requirements = [f"{name}=={version}" for name, version in installed_versions(subject).items()]
    needs = compiled_for.recorded(Path(job.module).parent)
    settings = {"compiled_for": needs, "compile_flags": compile_flags, "job": asdict(portable), "variables": variables}
    benchmark = container(subject, needs, job.runtime_flags, ["python3", "run.py", "bench"])
    return Deployment(requirements, _USAGE, settings, replace(benchmark, health_path=None))
