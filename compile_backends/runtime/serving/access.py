"""Who may use the server, and which clients share its cached prefixes."""

import hashlib
import ipaddress
import os
import secrets
import sys
from collections.abc import Sequence

from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.variables import API_KEY_VARIABLE, NO_KEY_VARIABLE


def refuse_open_address(address: str, keys: Sequence[str]) -> None:
    if not (keys or ipaddress.ip_address(address).is_loopback or os.environ.get(NO_KEY_VARIABLE) == "1"):
        sys.exit(
            f"Refusing to listen on {address} without an API key. "
            f"Set {API_KEY_VARIABLE} to the key that clients must send.\n"
            f"If something else keeps strangers out, such as a proxy, set {NO_KEY_VARIABLE}=1."
        )


def identify(authorization: str, keys: Sequence[str]) -> int:
    """Returns the number of the client's key. Without keys, everyone is client 0."""
    scheme, _, given = authorization.partition(" ")
    matches = [secrets.compare_digest(given.encode(), key.encode()) for key in keys]
    if keys and not (scheme.lower() == "bearer" and any(matches)):
        raise RequestError("the API key is missing or wrong", status=401, code="invalid_api_key")
    return matches.index(True) if keys else 0


def prefix_scope(client: int, cache_salt: str | None) -> bytes:
    """A cached prefix shows in `usage` and in the time to the first token, so it is shared only within a scope."""
    return hashlib.sha256(f"{client}:{cache_salt or ''}".encode()).digest()
