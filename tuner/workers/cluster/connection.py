"""Joins a Ray cluster. The address is checked first, because Ray would spend minutes on a wrong one."""

import contextlib
import filecmp
import logging
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from search_spaces.errors import InputError
from search_spaces.privacy.private_files import make_private_folder
from storage.home import Home
from tuner.workers.ray_adapter import (
    confined_ray,
    has_local_node,
    job_id,
    job_upload,
    joined_ray,
    running_cluster_address,
)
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


# Makes a study that is started in a Ray job outlast the job.

_log = logging.getLogger(__name__)


def lasting(file: Path | None, home: Home) -> Path | None:
    """Copies a job's upload, which Ray deletes, under TUNER_HOME, and returns the path of `file` in the copy.

    The copy is named after the upload's contents, so a later job with the same upload restores it at the same path.
    """
    if not (upload := job_upload()) or upload in home.folder.parents:
        return file
    copy = home.folder / "jobs" / upload.name
    make_private_folder(copy.parent)
    shutil.copytree(upload, copy, copy_function=_copy_if_changed, dirs_exist_ok=True)
    path = Path(os.path.normpath(file.absolute())) if file else None
    return copy / path.relative_to(upload) if path and upload in path.parents and path.exists() else file


def advise(ray_address: str | None, home: Home) -> None:
    """Warns of the two things that surprise people about a job."""
    if job_id() and not ray_address:
        _log.warning("tuner: this Ray job works on its own node alone; give --ray-address auto to use the cluster")
    if job_id() and (not os.environ.get("TUNER_HOME") or job_upload() in home.folder.parents):
        _log.warning("tuner: this job keeps its files in %s; set TUNER_HOME to a folder that lasts", home.folder)


def _copy_if_changed(source: str, destination: str) -> None:
    """Another job may be running the files of the same copy."""
    if not Path(destination).exists() or not filecmp.cmp(source, destination):
        shutil.copy2(source, destination)
