"""Runs a compiled model, in trials and exports alike. Needs only numpy and the IREE runtime."""
