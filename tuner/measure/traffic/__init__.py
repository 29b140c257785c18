"""A served run: starts a server, loads it over HTTP on loopback, and finds its capacity.

Only `command` is imported by the tuner. The rest runs in a supervised process and needs only the standard library.
"""
