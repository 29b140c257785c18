"""The user's own MLIR or ONNX file, compiled and run by IREE."""
