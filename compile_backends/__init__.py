"""How one toolchain compiles, runs and deploys.

Keep this file free of imports: vendors' interpreters and exports load it without our dependencies.
"""
