"""What the commands do, from Python. Each function returns what its command prints with `--json`."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from search_spaces.errors import InputError, TunerError
from search_spaces.model.source import find_model
from search_spaces.study_file.definition import parse_definition
from storage.database import Database
from storage.home import Home
from tuner.commands import administration
from tuner.commands.log_diagnosis import diagnose_log, failure_json
from tuner.export import writer
from tuner.measure.running_server import RunningServer
from tuner.output.report import write_comparison, write_report
from tuner.output.side_by_side import SideBySide
from tuner.planning.estimation import estimate_config
from tuner.planning.plan import make_plan
from tuner.search.check.run import check as check_winner
from tuner.search.driver import Driver
from tuner.search.launch import resuming, starting
from tuner.study.judged import JudgedTrial
from tuner.study.learning import stored_calibration
from tuner.study.problem import with_traffic
from tuner.study.result import StudyResult
from tuner.study.sharing import Sharing

__all__ = [
    "InputError",
    "TunerError",
    "check",
    "compare",
    "delete",
    "diagnose",
    "estimate",
    "export",
    "list_studies",
    "measure",
    "plan",
    "report",
    "resume",
    "run",
    "show",
    "stop",
]

Json = dict[str, Any]
OnTrial = Callable[[Json], object]
File = str | os.PathLike[str]
_log = logging.getLogger(__name__)


def run(
    study: File | Mapping[str, Any],
    *,
    from_study: str | None = None,
    compile_only: bool = False,
    screen: bool = True,
    ray_address: str | None = None,
    storage: str | None = None,
    on_trial: OnTrial | None = None,
) -> Json:
    """`study` is a study file, or its content. `from_study` names an earlier study to start from."""
    file, content = (None, study) if isinstance(study, Mapping) else (Path(study), {})
    with starting(
        file,
        content,
        storage=storage,
        ray_address=ray_address,
        compile_only=compile_only,
        screening=screen,
        from_study=from_study,
    ) as driver:
        return _drive(driver, on_trial)


def resume(
    name: str,
    *,
    update: File | Mapping[str, Any] | None = None,
    trials: int | None = None,
    time: str | None = None,
    may_compile: bool = True,
    model: str | None = None,
    force: bool = False,
    ray_address: str | None = None,
    storage: str | None = None,
    on_trial: OnTrial | None = None,
) -> Json:
    """`update` is a study file, or its content, under which the study goes on."""
    budget = {key: value for key, value in {"trials": trials, "time": time}.items() if value is not None}
    with resuming(
        name,
        budget,
        storage=storage,
        ray_address=ray_address,
        model=model,
        may_compile=may_compile,
        force=force,
        update=update if update is None or isinstance(update, Mapping) else Path(update),
    ) as driver:
        for note in driver.notes:
            _log.info(note)
        return _drive(driver, on_trial)


def show(name: str, *, storage: str | None = None) -> Json:
    return _result(name, storage).as_json()


def check(
    name: str,
    *,
    tolerance: str = "10%",
    model: str | None = None,
    ray_address: str | None = None,
    storage: str | None = None,
) -> Json:
    """A regression is no error: `regressed` is then True, and None if there is no verdict."""
    listener = _Listener(None)
    done = check_winner(name, listener, tolerance=tolerance, model=model, ray_address=ray_address, storage=storage)
    return done.as_json()


def compare(*names: str, out: File | None = None, storage: str | None = None) -> Json:
    studies = SideBySide.of(_database(storage), names)
    if out:
        write_comparison(studies, Path(out))
    return studies.as_json()


def list_studies(*, storage: str | None = None) -> Json:
    return {"studies": list(map(administration.overview_json, administration.overviews(_database(storage))))}


def stop(name: str, *, storage: str | None = None) -> Json:
    return administration.stop(_database(storage), name)


def delete(name: str, *, storage: str | None = None) -> Json:
    database = _database(storage)
    return administration.delete(Home.find(), database, administration.deletable(database, name))


def export(name: str, out: File, *, trial: int | None = None, force: bool = False, storage: str | None = None) -> Json:
    result = _result(name, storage)
    return writer.export_json(result, writer.export(result, Home.find(), Path(out), trial, force=force), Path(out))


def report(name: str, out: File, *, storage: str | None = None) -> None:
    write_report(_result(name, storage), Home.find(), Path(out))


def estimate(
    study: Mapping[str, Any],
    knobs: Mapping[str, Any] | None = None,
    *,
    concurrency: int | None = None,
    storage: str | None = None,
) -> Json:
    """`study` has a study file's `model`, `device`, `backend`, `workload` and `limits`."""
    definition = parse_definition(dict(study))
    model = find_model(definition.model, Path.cwd(), config_only=True) if definition.model else None
    definition, _ = with_traffic(definition, Path.cwd(), model)
    found = estimate_config(definition, knobs or {}, lambda planner: stored_calibration(planner, storage), model)
    return (found if concurrency is None else found.with_speed(concurrency)).as_json()


def plan(
    model: str | None = None,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    *,
    study: File | Mapping[str, Any] | None = None,
    devices: Sequence[str] = (),
    prices: Mapping[str, str] | None = None,
) -> Json:
    """`study` is a study file, or its content. `prices` gives a price, such as "2.50/h", for each device with one."""
    file, content = (None, dict(study)) if isinstance(study, Mapping) else (Path(study) if study else None, {})
    lengths = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    if given := {key: value for key, value in lengths.items() if value is not None}:
        content["workload"] = {**content.get("workload", {}), **given}
    return make_plan(file, content | ({"model": model} if model else {}), devices, prices or {}).as_json()


def measure(url: str, study: Mapping[str, Any], *, model: str | None = None, max_rate: float | None = None) -> Json:
    """`study` has the workload and the limits. `max_rate` is in requests a second."""
    server = RunningServer(url, parse_definition(study), Path.cwd(), model, max_rate)
    _log.info(server.announcement())
    return server.measure(_log.info).as_json()


def diagnose(log: File) -> Json:
    return failure_json(diagnose_log(Path(log)))


def _database(storage: str | None) -> Database:
    return Database(Home.find(), storage)


def _result(name: str, storage: str | None) -> StudyResult:
    return StudyResult.of(_database(storage).open(name))


def _drive(driver: Driver, on_trial: OnTrial | None) -> Json:
    driver.drive(_Listener(on_trial, Sharing(driver.study.record)))
    return StudyResult.of(driver.study).as_json()


class _Listener:
    def __init__(self, on_trial: OnTrial | None, sharing: Sharing | None = None) -> None:
        self._on_trial = on_trial
        self._sharing = sharing

    def activity(self, text: str) -> None:
        _log.debug(text)

    def time_left(self, seconds: float) -> None:
        _log.debug("about %.0f s left", seconds)

    def note(self, text: str) -> None:
        _log.warning(text)

    def trial_ended(self, trial: JudgedTrial) -> None:
        if self._on_trial:
            self._on_trial((self._sharing.shown(trial) if self._sharing else trial).as_json())
