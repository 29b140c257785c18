"""Predicts the memory that a config of the IREE backend needs."""

from compile_backends.iree.memory.profile import memory_profile

__all__ = ["memory_profile"]
