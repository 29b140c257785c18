"""Support for toolchains that compile prefill and decode graphs of fixed shapes, called as their servers call them.

Every module here except `backend.py` runs under the vendor's interpreter.
"""
