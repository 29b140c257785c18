"""Predicts the memory that a config of the IREE backend needs."""
