"""Runs a child process with a deadline and a memory cap, and leaves nothing of it behind."""
