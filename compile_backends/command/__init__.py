"""The user's own compile and run commands."""
