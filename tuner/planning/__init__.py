"""Answers questions about memory and hardware without a device, a toolchain or a study."""
