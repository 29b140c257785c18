"""Serves optuna-dashboard on loopback, read-only. Unguarded, it could delete studies and end their trials."""

import contextlib
import functools
import json
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import sqlalchemy as sql
from optuna.distributions import CategoricalDistribution
from optuna.storages import RDBStorage
from optuna.study._frozen import FrozenStudy
from optuna.trial import FrozenTrial

from search_spaces.errors import InputError, TunerError
from storage.address import database_address
from storage.database import Database
from storage.home import Home
from storage.schema import RECORD_KEY, STUDIES
from storage.stored_study import StoredStudy
from tuner.study.judged import JudgedTrial
from tuner.study.sharing import Sharing

_LOOPBACK = "127.0.0.1"
_READING = ("SELECT", "PRAGMA", "DESCRIBE", "SHOW")  # the last three are how SQLAlchemy asks about tables


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, *_: object) -> None:
        pass


class _SharedStorage(RDBStorage):
    """Every user of the machine can reach the dashboard, so it gets no keys and no prompts."""

    def __init__(self, url: str, database: Database) -> None:
        super().__init__(url)
        self._database = database
        self._sharing = functools.cache(lambda study_id: Sharing(self._open(study_id).record))
        self._open = functools.cache(self._opened)

    def get_all_studies(self) -> list[FrozenStudy]:
        studies = super().get_all_studies()
        for study in studies:
            study.user_attrs.pop(RECORD_KEY, None)
        return studies

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        return {key: value for key, value in super().get_study_user_attrs(study_id).items() if key != RECORD_KEY}

    def _build_frozen_trial_from_trial_model(self, trial: Any) -> FrozenTrial:
        """Optuna's cache bypasses the public methods, but every way of reading a trial comes through here."""
        frozen = super()._build_frozen_trial_from_trial_model(trial)
        if RECORD_KEY not in frozen.user_attrs:
            return frozen
        del frozen.user_attrs[RECORD_KEY]
        with contextlib.suppress(TunerError):  # a record that cannot be read is not shown
            shown = self._sharing(trial.study_id).shown
            for stored in self._open(trial.study_id).trials([frozen.number]):
                frozen.user_attrs[RECORD_KEY] = shown(JudgedTrial.as_last_judged(stored)).as_json()
            frozen.params = shown(frozen.params)
            frozen.distributions = {
                shown(name): CategoricalDistribution(shown(each.choices)) if hasattr(each, "choices") else each
                for name, each in frozen.distributions.items()
            }
        return frozen

    def _opened(self, study_id: int) -> StoredStudy:
        with self.engine.connect() as connection:  # Optuna's own methods would end the session that reads the trial
            name = connection.scalar(sql.select(STUDIES.c.study_name).where(STUDIES.c.study_id == study_id))
        return self._database.open(name)


def dashboard_server(home: Home, url: str | None, port: int) -> WSGIServer:
    try:
        from optuna_dashboard import wsgi
    except ImportError as error:
        advice = "pip install optuna-dashboard"
        raise InputError(f"the dashboard is not installed: {advice}") from error
    application = _read_only(wsgi(read_only_storage(home, url)))
    try:
        return make_server(_LOOPBACK, port, application, _Server, _QuietHandler)
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}; give another --port") from error


def read_only_storage(home: Home, url: str | None) -> RDBStorage:
    database = Database(home, url)  # reports a bad database clearly, and creates any missing tables
    storage = _SharedStorage(database_address(home, url).render_as_string(hide_password=False), database)

    @sql.event.listens_for(storage.engine, "before_cursor_execute", named=True)
    def refuse_to_write(statement: str, **_: Any) -> None:
        if not statement.lstrip().upper().startswith(_READING):
            raise TunerError("the dashboard may only read")

    return storage


def _read_only(application: WSGIApplication) -> WSGIApplication:
    def guarded(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Reject other Host headers, against DNS rebinding.
        if request.get("HTTP_HOST", "").partition(":")[0].lower() not in (_LOOPBACK, "localhost"):
            reason = "Open the dashboard as localhost."
        elif request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            reason = "This dashboard is read-only. Use tuner's own commands to change a study."
        else:
            return application(request, start_response)
        start_response("403 Forbidden", [("Content-Type", "application/json")])
        return [json.dumps({"reason": reason}).encode()]

    return guarded
