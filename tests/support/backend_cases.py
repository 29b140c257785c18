"""What `test_every_backend.py` needs to know of each backend.

A function here is named after its backend, and returns a `Case`. `folder` will hold the study file, and `model` is a
tiny Llama.
"""

import shutil
import sys
from dataclasses import dataclass

from tests.support.intel import GAUDI2, Machine
from tests.support.llama_cpp import programs, write_gguf
from tests.support.served import QUEUEING_SERVER
from tests.support.vendor_hosts import neuron_host, qaic_host
from tests.support.vllm_host import QUICK, vllm_host

WORKLOAD = {"input_tokens": 12, "output_tokens": 4}


@dataclass(frozen=True)
class Case:
    study: dict  # a study file's content, whose baseline runs
    other_build: dict  # changes to the baseline that need other artifacts
    bench: tuple = ("run.py", "bench")  # a script of the export that prints a throughput; empty if it has none
    scored: bool = True  # whether the baseline gets a perplexity
    portable: bool = True  # whether cache keys are free of the study's folder
    without_toolchain: dict | None = None  # changes to `backend`; by default, an interpreter with no packages


def command(folder, model, monkeypatch):
    (folder / "build.sh").write_text('echo "{\\"throughput\\": $1, \\"peak_bytes\\": 1000}" > "$2/result"')
    compile_command = ["sh", "build.sh", "{tile}", "{artifact}"]
    backend = {"name": "command", "compile": compile_command, "run": ["cat", "{artifact}/result"]}
    return Case(
        {"backend": backend, "space": {"tile": [4, 8]}},
        other_build={"tile": 8},
        bench=("run.sh",),
        scored=False,
        portable=False,
        without_toolchain={"compile": ["absent-compiler", "{tile}", "{artifact}"]},
    )


def gaudi(folder, model, monkeypatch):
    machine = Machine(folder.parent, monkeypatch, "gaudi", [GAUDI2 | {"module": 3}])
    study = {"model": str(model), "device": "gaudi2", "backend": machine.backend, "workload": WORKLOAD}
    return Case(study, other_build={"dtype": "fp8"})


def iree(folder, model, monkeypatch):
    baseline = {"dtype": "fp32", "weight_layout": "panels", "tile_rows": 2}
    study = {"model": str(model), "backend": {"name": "iree"}, "workload": WORKLOAD, "baseline": baseline}
    return Case(study, other_build={"dtype": "int8"})


MODULE = """
func.func @double(%a: tensor<4xf32>) -> tensor<4xf32> {
  %b = arith.addf %a, %a : tensor<4xf32>
  return %b : tensor<4xf32>
}"""


def iree_module(folder, model, monkeypatch):
    (folder / "m.mlir").write_text(MODULE)
    backend = {"name": "iree-module", "module": "m.mlir", "inputs": ["4xf32=1"]}
    return Case({"backend": backend}, other_build={"--iree-opt-level": "O3"}, scored=False)


def llama_cpp(folder, model, monkeypatch):
    write_gguf(folder / "tiny.gguf")
    study = {
        "model": "./tiny.gguf",
        "backend": {"name": "llama-cpp", "bin": str(programs())},
        "workload": WORKLOAD,
        "baseline": {"kv_dtype": "q8_0", "num_cores": 1},
        "timeouts": {"run": "2s"},
    }
    return Case(study, other_build={"dtype": "q4_0"}, bench=(), without_toolchain={"bin": "absent"})


def neuron(folder, model, monkeypatch):
    backend = neuron_host(folder / "sdk", real_torch=True).backend
    study = {"model": str(model), "device": "inf2.xlarge", "backend": backend, "workload": WORKLOAD}
    return Case(study, other_build={"NEURON_CC_FLAGS": "-O3"}, scored=False)


def pytorch(folder, model, monkeypatch):
    study = {"model": str(model), "backend": {"name": "pytorch"}, "workload": WORKLOAD}
    return Case(study | {"baseline": {"dtype": "bf16", "num_cores": 1}}, other_build={"dtype": "nf4"})


def qaic(folder, model, monkeypatch):
    backend = qaic_host(folder / "sdk").backend
    study = {"model": str(model), "device": "ai100-standard", "backend": backend, "workload": WORKLOAD}
    return Case(study, other_build={"dtype": "mx6"})


def server(folder, model, monkeypatch):
    shutil.copy(QUEUEING_SERVER, folder / "serve.py")
    backend = {
        "name": "server",
        "compile": ["sh", "-c", 'echo "--slots=$0" > "$1/options"', "{slots}", "{artifact}"],
        "serve": [sys.executable, "serve.py", "--port", "{port}", "@{artifact}/options"],
    }
    return Case(
        # A served run shortens its loads to fit its timeout.
        {"backend": backend, "workload": WORKLOAD, "space": {"slots": [1, 2]}, "timeouts": {"run": "8s"}},
        other_build={"slots": 2},
        bench=(),
        scored=False,
        portable=False,
        without_toolchain={"compile": ["absent-compiler", "{slots}", "{artifact}"]},
    )


def vllm(folder, model, monkeypatch):
    study = {"model": str(model), "backend": vllm_host(folder.parent / "env").backend, **QUICK}
    return Case(study, other_build={"batch_size": 4}, bench=())


CASES = (command, gaudi, iree, iree_module, llama_cpp, neuron, pytorch, qaic, server, vllm)
