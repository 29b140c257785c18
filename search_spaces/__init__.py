"""Describes what a study may try, and what can be known about a config before it runs."""
