"""Turns trials into observations of memory, and stored observations into a calibration."""

import contextlib
import hashlib
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sql

from compile_backends.base.interface import Planner
from search_spaces.knobs import Config
from search_spaces.memory.estimate import Calibration, ObservedPeak
from search_spaces.memory.profile import MemoryProfile, Span
from storage.address import database_address
from storage.home import Home
from storage.observations import ObservationLog
from tuner.study.judged import JudgedTrial


def observation_log(planner: Planner, engine: sql.Engine) -> ObservationLog:
    return ObservationLog(engine, planner.subject.device.name, planner.name)


def memory_profile(planner: Planner, config: Config) -> MemoryProfile | None:
    """The memory that a trial is predicted to take. In a served study that includes the server."""
    profile = planner.memory_profile(config)
    if not profile or not planner.subject.served:
        return profile
    return replace(profile, runtime=profile.runtime + Span.exactly(planner.serving_bytes()))


def observe(planner: Planner, trial: JudgedTrial) -> ObservedPeak | None:
    profile = memory_profile(planner, trial.config) if trial.peak_bytes else None
    if not profile or not trial.peak_bytes:
        return None
    parts = list(profile.parts.values())
    # Traffic need not fill the KV cache. An engine that sizes its own pool logs its figures before any traffic.
    is_logged = profile.kv_pool is not None and not profile.kv_pool.is_fixed
    is_lower_bound = trial.peak_is_lower_bound or (planner.subject.served and not is_logged)
    return ObservedPeak(_model_key(planner), trial.config, parts, trial.peak_bytes, is_lower_bound)


def calibration(planner: Planner, observations: list[ObservedPeak]) -> Calibration:
    return Calibration(_model_key(planner), observations)


def stored_calibration(planner: Planner, url: str | None = None) -> Calibration:
    """What was learned with the latest toolchain. It creates no database, and ignores one that it cannot read."""
    address = database_address(Home.find(), url)
    if address.get_backend_name() != "sqlite" or Path(address.database or "").is_file():
        with contextlib.suppress(sql.exc.SQLAlchemyError, ImportError):
            engine = sql.create_engine(address, poolclass=sql.NullPool)
            return calibration(planner, observation_log(planner, engine).read())
    return Calibration()


def _model_key(planner: Planner) -> str:
    """Weights do not change memory, so a fine-tune learns from its base."""
    model = planner.subject.model
    sizes = sorted((k, v) for k, v in model.config.items() if type(v) is int and "token_id" not in k) if model else []
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:16]
