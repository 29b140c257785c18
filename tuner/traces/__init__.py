"""Reads logs of real requests, and draws the sample that a served study measures."""
