from tests.compile_backends.cases import WORKLOAD, Case
from tests.support.vendor_hosts import neuron_host


def case(folder, model, monkeypatch):
    backend = neuron_host(folder / "sdk", real_torch=True).backend
    study = {"model": str(model), "device": "inf2.xlarge", "backend": backend, "workload": WORKLOAD}
    return Case(study, other_build={"NEURON_CC_FLAGS": "-O3"}, scored=False)
