"""Where the server's API keys come from, and where it may listen without one."""

import ipaddress
import os
import sys
from collections.abc import Sequence

API_KEY_VARIABLE = "TUNER_API_KEY"
NO_KEY_VARIABLE = "TUNER_ALLOW_NO_KEY"  # every backend's export reads it


def read_keys(given: list[str] | None) -> list[str]:
    """An empty key most likely comes from an unset variable, and must not leave the server open."""
    if not given and API_KEY_VARIABLE in os.environ:
        given = [line for line in os.environ[API_KEY_VARIABLE].splitlines() if line.strip()] or [""]
    keys = [key.strip() for key in given or ()]
    if not all(key and key.isascii() for key in keys):
        sys.exit(f"the key in --api-key or {API_KEY_VARIABLE} is empty or not ASCII; set one that clients can send")
    return keys


def refuse_open_address(address: str, keys: Sequence[str]) -> None:
    if not (keys or ipaddress.ip_address(address).is_loopback or os.environ.get(NO_KEY_VARIABLE) == "1"):
        sys.exit(
            f"Refusing to listen on {address} without an API key. "
            f"Set {API_KEY_VARIABLE} to the key that clients must send.\n"
            f"If something else keeps strangers out, such as a proxy, set {NO_KEY_VARIABLE}=1."
        )
