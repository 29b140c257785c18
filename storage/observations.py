"""Measured memory peaks, kept for the next study on the same device, backend and toolchain."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import sqlalchemy as sql
from pydantic import TypeAdapter

from search_spaces.memory.estimate import ObservedPeak
from storage.connection import transact
from storage.schema import OBSERVATIONS

_LATEST = 500
_JSON = TypeAdapter(ObservedPeak)


@dataclass(frozen=True)
class ObservationLog:
    engine: sql.Engine
    device: str
    backend: str

    def add(self, versions: Mapping[str, str], observation: ObservedPeak) -> None:
        row = {"versions": _text(versions), "observation": _JSON.dump_json(observation).decode()}
        insert = OBSERVATIONS.insert().values(device=self.device, backend=self.backend, **row)
        added: int | None = None

        def add_once(connection: sql.Connection) -> None:
            nonlocal added
            if added is None or not connection.execute(OBSERVATIONS.select().filter_by(id=added, **row)).first():
                added = connection.scalar(insert.returning(OBSERVATIONS.c.id))

        transact(self.engine, add_once)

    def read(self, versions: Mapping[str, str] | None = None) -> list[ObservedPeak]:
        """Returns one toolchain's observations, oldest first. By default that is the toolchain that was used last."""
        table = OBSERVATIONS.c
        query = OBSERVATIONS.select().where(table.device == self.device, table.backend == self.backend)
        if versions is not None:
            query = query.where(table.versions == _text(versions))
        latest = query.order_by(table.id.desc()).limit(_LATEST)
        rows = transact(self.engine, lambda connection: connection.execute(latest).all())
        return [_JSON.validate_json(row.observation) for row in reversed(rows) if row.versions == rows[0].versions]


def _text(versions: Mapping[str, str]) -> str:
    return json.dumps(versions, sort_keys=True)
