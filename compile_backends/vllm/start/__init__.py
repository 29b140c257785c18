"""Finds the installed vLLM, and starts it in a trial or from an export."""
