from tests.compile_backends.cases import WORKLOAD, Case
from tests.support.intel import GAUDI2, Machine


def case(folder, model, monkeypatch):
    machine = Machine(folder.parent, monkeypatch, "gaudi", [GAUDI2 | {"module": 3}])
    study = {"model": str(model), "device": "gaudi2", "backend": machine.backend, "workload": WORKLOAD}
    return Case(study, other_build={"dtype": "fp8"})
