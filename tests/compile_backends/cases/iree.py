from tests.compile_backends.cases import WORKLOAD, Case


def case(folder, model, monkeypatch):
    baseline = {"dtype": "fp32", "weight_layout": "panels", "tile_rows": 2}
    study = {"model": str(model), "backend": {"name": "iree"}, "workload": WORKLOAD, "baseline": baseline}
    return Case(study, other_build={"dtype": "int8"})
