"""Asks Optuna which config to try next, and tells it each result and all that is known beforehand."""
