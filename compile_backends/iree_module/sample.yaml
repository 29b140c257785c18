# What `tuner init` writes in place of the user's own module.
options:
  module: sample.mlir
  function: main
  inputs: [64x256xf32, 256x256xf32]
comments:
  module: "a sample: put your own MLIR or ONNX file here"
  inputs: "shapes of random tensors, or @file.npy"
files:
  sample.mlir: |
    func.func @main(%x: tensor<64x256xf32>, %weights: tensor<256x256xf32>) -> tensor<64x256xf32> {
      %zeros = arith.constant dense<0.0> : tensor<64x256xf32>
      %product = linalg.matmul ins(%x, %weights : tensor<64x256xf32>, tensor<256x256xf32>)
          outs(%zeros : tensor<64x256xf32>) -> tensor<64x256xf32>
      return %product : tensor<64x256xf32>
    }
