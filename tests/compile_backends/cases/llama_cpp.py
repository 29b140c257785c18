from tests.compile_backends.cases import WORKLOAD, Case
from tests.support.llama_cpp import programs, write_gguf


def case(folder, model, monkeypatch):
    write_gguf(folder / "tiny.gguf")
    study = {
        "model": "./tiny.gguf",
        "backend": {"name": "llama-cpp", "bin": str(programs())},
        "workload": WORKLOAD,
        "baseline": {"kv_dtype": "q8_0", "num_cores": 1},
        "timeouts": {"run": "2s"},
    }
    return Case(study, other_build={"dtype": "q4_0"}, bench=(), without_toolchain={"bin": "absent"})
