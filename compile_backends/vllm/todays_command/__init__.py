"""Turns the `vllm serve` command that a user runs today into a study."""
