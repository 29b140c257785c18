"""A served run: starts a server, loads it over HTTP on loopback, and finds its capacity.

The tuner imports only `command` and `request`. The rest is the client, a supervised process that shares the server's
cores and memory limit. So that it stays small, its only library is psutil.
"""
