"""Finds and pins the cards that a run may use."""
