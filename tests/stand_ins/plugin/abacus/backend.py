import math
import shutil
from pathlib import Path

from compile_backends.plugin import (
    Allocation,
    BuildStep,
    Container,
    Deployment,
    FieldError,
    FrameworkPlanner,
    Knob,
    MemoryProfile,
    Outcome,
    Section,
    Signature,
    Span,
    Toolchain,
    TransformersBackend,
    copy_code,
    package_versions,
    shared_knob,
    task_command,
    write_run_script,
)


class AbacusOptions(Section):
    rods: int = 8


class AbacusBackend(FrameworkPlanner, TransformersBackend):
    name = "abacus"
    Options = AbacusOptions
    signatures = (Signature(Outcome.DEVICE_OOM, "abacus: the rods are full", "use other beads"),)

    def knobs(self):
        return [Knob("beads", "Beads on each rod.", 1, minimum=1), shared_knob("batch_size")]

    def recommended_space(self):
        return {"beads": [1, 2, 3, 4]}

    def check_study(self, space, baseline):
        if AbacusOptions(**self.subject.options).rods < 1:
            raise FieldError(("backend", "rods"), "must be at least 1")

    def rough_memory_profile(self, config):
        cache = self.shape.vocabulary * math.ceil(self.subject.workload.context / 4) * config["batch_size"]
        weights, runtime = Span.exactly(1 << 20), Span.around(20 << 20, 0.5, 4)
        return MemoryProfile(weights, Span.exactly(cache), Span(0, 0, 0), runtime, 64, Allocation("the cache", cache))

    def probe(self):
        versions = package_versions(self.subject.python, ["abacus"], advice="pip install abacus")
        return Toolchain(versions, "rods", ["0"], device_name=self.subject.device.name)

    def build_steps(self, config, toolchain):
        job = {"beads": config["beads"]}

        def command(output, _folders):
            return self._task("build", output / "module.json", job)

        return [BuildStep("module", self.checkpoint_key | job | toolchain.versions, command)]

    def run_command(self, config, folders, request):
        job = {"module": str(folders["module"] / "module.json"), "vocabulary": self.shape.vocabulary}
        return self._task("measure", request, job)

    def _task(self, task, file, job):
        variables = {"ABACUS_THREADS": str(self.subject.machine.cores)}
        return task_command(self.subject.python, "abacus.worker", task, file, job, variables)

    def reference_step(self, windows):
        return None

    def write_deployment(self, config, folders, output):
        shutil.copy(folders["module"] / "module.json", output)
        shutil.copy(self.model.folder() / "config.json", output / "model.json")
        shutil.copy(Path(__file__).with_name("worker.py"), output)
        copy_code(output)
        write_run_script(output, "worker")
        container = Container(["python3", "run.py"], health_path=None)
        return Deployment([], "Run `python run.py`.", {"runtime": "abacus"}, container)
