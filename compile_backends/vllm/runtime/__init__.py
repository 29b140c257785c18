"""Runs under the interpreter that has vLLM."""
