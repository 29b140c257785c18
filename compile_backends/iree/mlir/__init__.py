"""A small typed builder for MLIR. No other package holds MLIR text."""
