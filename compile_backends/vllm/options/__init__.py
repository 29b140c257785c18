"""The options of `vllm serve`: their names, and the ones that a config sets."""
