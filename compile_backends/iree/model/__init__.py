"""The decoder that we compile: its architecture, its compile-time choices and its MLIR module."""
