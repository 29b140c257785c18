from tests.compile_backends.cases import WORKLOAD, Case


def case(folder, model, monkeypatch):
    study = {"model": str(model), "backend": {"name": "pytorch"}, "workload": WORKLOAD}
    return Case(study | {"baseline": {"dtype": "bf16", "num_cores": 1}}, other_build={"dtype": "nf4"})
