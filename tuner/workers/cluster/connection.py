"""Joins a Ray cluster. The address is checked first, because Ray would spend minutes on a wrong one."""

import contextlib
import os
import socket
from collections.abc import Iterator
from urllib.parse import urlsplit

from search_spaces.errors import InputError
from tuner.workers.ray_adapter import confined_ray, has_local_node, joined_ray, running_cluster_address
from tuner.workers.remote import Remote

_CONNECT_SECONDS = 5
_ON_A_NODE = "run tuner on one of its nodes, or submit the study as a Ray job"


@contextlib.contextmanager
def joined(address: str) -> Iterator[Remote]:
    if "://" in address:
        raise InputError(f"give the cluster's address as HOST:PORT or auto, and {_ON_A_NODE}")
    head = _running_cluster() if address == "auto" else address
    _check_reachable(head)
    errors = confined_ray().exceptions
    if not has_local_node():
        raise InputError(f"this machine is not part of the Ray cluster at {head}: {_ON_A_NODE}")
    with contextlib.ExitStack() as on_exit:
        try:
            ray = on_exit.enter_context(joined_ray(head))
        except errors.AuthenticationError as error:
            raise InputError(f"the Ray cluster at {head} requires its token: set RAY_AUTH_TOKEN") from error
        except (ConnectionError, RuntimeError, errors.RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {head}: {' '.join(str(error).split())}") from error
        yield Remote(ray)


def _running_cluster() -> str:
    if "://" in os.environ.get("RAY_ADDRESS", ""):  # a URL is the job server's address, not the cluster's
        del os.environ["RAY_ADDRESS"]
    try:
        return running_cluster_address()
    except ConnectionError as error:
        raise InputError(f"no Ray cluster runs on this machine: {_ON_A_NODE}") from error


def _check_reachable(address: str) -> None:
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError as error:
        raise InputError(f"{address!r} is not a Ray address: give HOST:PORT, auto or local") from error
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error.strerror or error}") from error
