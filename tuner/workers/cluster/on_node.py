"""The functions that the driver calls on a node of a cluster."""

import hashlib
import os
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import compile_backends
import search_spaces
import storage
import tuner
from compile_backends.base.interface import Toolchain
from search_spaces.machine import Machine, usable_cores
from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import StudyDefinition
from storage.artifact_cache import ArtifactCache
from storage.home import Home
from tuner.study.problem import make_planner, runnable
from tuner.workers.work import BuildWork, Done, Work


def code_digest() -> str:
    """Driver and nodes exchange objects, and must agree on cache keys, so they need the very same tuner."""
    folders = [Path(package.__path__[0]) for package in (tuner, storage, compile_backends, search_spaces)]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def describe() -> tuple[Home, Machine]:
    return Home.find(), Machine.here()


def probe(definition: StudyDefinition, folder: Path, model: ModelSource | None) -> Toolchain:
    return runnable(make_planner(definition, folder, model)).probe()


def cached(cache: ArtifactCache, entries: Collection[str]) -> set[str]:
    return {entry for entry in entries if entry in cache}


def intact(cache: ArtifactCache, entries: Collection[str]) -> set[str]:
    return {entry for entry in entries if cache.find(entry)}


def perform(
    work: Work[Done], resource: str | None, variables: Mapping[str, str], spared: Collection[str]
) -> tuple[Done, bytes]:
    """Does the work, and returns its result and log. `resource` is Ray's name for the claimed devices."""
    import ray

    # Ray would limit the call to as many threads as the CPUs that it claimed.
    os.environ.update(variables, OMP_NUM_THREADS=str(usable_cores()))
    granted = ray.get_runtime_context().get_accelerator_ids().get(resource or "", [])
    with tempfile.TemporaryDirectory(prefix="tuner-") as scratch:
        log = Path(scratch) / "log"
        done = replace(work, log=log, granted=sorted(granted, key=lambda name: (len(name), name)))()
        if isinstance(work, BuildWork):
            ArtifactCache(work.home.cache).prune({*spared, *work.inputs.values(), work.entry})
        return done, log.read_bytes() if log.exists() else b""
