"""Predicts how vLLM divides a device: weights, the profiling pass, what it withholds, and the KV pool."""
