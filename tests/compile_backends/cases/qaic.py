from tests.compile_backends.cases import WORKLOAD, Case
from tests.support.vendor_hosts import qaic_host


def case(folder, model, monkeypatch):
    backend = qaic_host(folder / "sdk").backend
    study = {"model": str(model), "device": "ai100-standard", "backend": backend, "workload": WORKLOAD}
    return Case(study, other_build={"dtype": "mx6"})
