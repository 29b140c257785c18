"""Keeps another project's server from listening beyond loopback without an API key."""
