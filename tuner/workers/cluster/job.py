"""Makes a study that is started in a Ray job outlast the job."""

import filecmp
import logging
import os
import shutil
from pathlib import Path

from search_spaces.privacy.private_files import make_private_folder
from storage.home import Home
from tuner.workers.ray_adapter import job_id, job_upload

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
