from tests.compile_backends.cases import Case

MODULE = """
func.func @double(%a: tensor<4xf32>) -> tensor<4xf32> {
  %b = arith.addf %a, %a : tensor<4xf32>
  return %b : tensor<4xf32>
}"""


def case(folder, model, monkeypatch):
    (folder / "m.mlir").write_text(MODULE)
    backend = {"name": "iree-module", "module": "m.mlir", "inputs": ["4xf32=1"]}
    return Case({"backend": backend}, other_build={"--iree-opt-level": "O3"}, scored=False)
