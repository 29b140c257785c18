"""Marks the point from which a served run's output may quote users' prompts.

The client and the server print into one pipe. The client prints the mark before it sends the first real prompt, so
nothing before the mark can hold one. The supervisor keeps all that follows out of the log.
"""

import functools
import os

PRIVATE_FROM_HERE = "[Real prompts are sent from here on. The server may quote them, so its output is left out.]"
OWN_WORDS = "\x1e\x1f"  # starts a line that is the client's and not the server's; it is never shown


@functools.cache
def mark_private() -> None:
    """Prints the mark once, in one write, so that the server's output cannot split it."""
    os.write(1, f"\n{PRIVATE_FROM_HERE}\n".encode())
