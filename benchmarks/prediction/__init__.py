"""Predicted speeds against other people's measurements on accelerators."""
