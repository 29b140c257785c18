"""The folder that holds all state. Nothing in it records the folder's path, so it can be moved."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from search_spaces.errors import InputError, TunerError
from search_spaces.privacy.private_files import is_exposed, make_private, make_private_folder

CHECK_LOG, CONFIRMATION_LOG, DRIVER_LOG = "check", "confirmation", "driver"
_OWN_ENTRY = re.compile(r"studies\.db.*|cache|logs|journals|jobs")


class DamagedRecordError(TunerError):
    """The stored record of one study or trial cannot be read."""


@dataclass(frozen=True)
class Home:
    folder: Path

    @staticmethod
    def find() -> "Home":
        folder = Path(os.environ.get("TUNER_HOME") or platformdirs.user_data_dir("tuner")).expanduser().absolute()
        try:
            make_private_folder(folder)
        except OSError as error:
            raise InputError(f"cannot use {folder} as TUNER_HOME: {error.strerror}") from error
        with contextlib.suppress(OSError):
            _close_to_others(folder)
        return Home(folder)

    @property
    def database(self) -> Path:
        return self.folder / "studies.db"

    @property
    def cache(self) -> Path:
        return self.folder / "cache"

    def log(self, study_id: str, trial: int | str) -> Path:
        return self.logs(study_id) / f"{trial}.log"

    def logs(self, study_id: str) -> Path:
        return self.folder / "logs" / _plain(study_id)

    def trace_numbers(self, study_id: str, version: int) -> Path:
        """It lies with the logs, so that it is as private, and is deleted with them."""
        return self.logs(study_id) / f"trace-{version:08x}.npz"

    def journals(self, study_id: str) -> Path:
        return self.folder / "journals" / _plain(study_id)


def _close_to_others(home: Path) -> None:
    """Makes private what an earlier release, or a copy, left readable."""
    for folder in (home / "logs", home / "journals"):
        if is_exposed(folder):
            for path in (*folder.glob("*/*"), *folder.glob("*"), folder):
                if not path.is_symlink():
                    make_private(path)
    for path in (*home.glob("studies.db*"), home / "jobs"):
        make_private(path)
    # TUNER_HOME may name a folder that has other uses, such as a project's, or /tmp.
    if not home.stat().st_mode & stat.S_ISVTX and all(_OWN_ENTRY.fullmatch(path.name) for path in home.iterdir()):
        make_private(home)


def _plain(study_id: str) -> str:
    """Refuses an id that is a path. Ids come from a shared database, and `delete` removes the folders they name."""
    if not re.fullmatch(r"[\w-]+", study_id):
        raise DamagedRecordError(f"{study_id!r} cannot be the id of a study")
    return study_id
