"""The key that a trial's requests carry. The server has the client's environment, so it may demand one from there."""

import functools
import os
import re

_VARIABLES = ("TUNER_API_KEY", "VLLM_API_KEY", "LLAMA_API_KEY")


@functools.cache
def key_header() -> dict[str, bytes]:
    """Of a list of keys, the first is used."""
    keys = re.findall(rb"[^\s,]+", os.fsencode(" ".join(os.environ.get(name, "") for name in _VARIABLES)))
    return {"Authorization": b"Bearer " + keys[0]} if keys else {}
