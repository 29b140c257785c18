from tests.compile_backends.cases import Case
from tests.support.vllm_host import QUICK, vllm_host


def case(folder, model, monkeypatch):
    study = {"model": str(model), "backend": vllm_host(folder.parent / "env").backend, **QUICK}
    return Case(study, other_build={"batch_size": 4}, bench=())
