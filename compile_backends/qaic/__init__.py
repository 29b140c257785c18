"""Qualcomm Cloud AI 100, through QEfficient.

Programs are compiled for continuous batching, which is what vLLM serves, and the worker calls them as it does: prompts
one at a time, in chunks, then the whole batch one token at a time. Unlike QEfficient's own cache, ours is keyed by the
SDK's release and build.
"""
