"""Tuning specs for GPUs, and what the compiler's dumps say of the code that it generated."""
