"""Runs builds and measurements on Ray workers, on this machine or on a cluster."""
