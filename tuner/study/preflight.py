"""Checks that a study can work on this machine, before Ray starts or any weights are downloaded."""

import logging
import re
import shutil
from pathlib import Path

from compile_backends.base.interface import Toolchain
from compile_backends.devices import nvidia
from search_spaces.devices import Device, catalog
from search_spaces.errors import InputError
from search_spaces.knobs import Config
from search_spaces.machine import usable_memory_bytes
from search_spaces.model import hub as model_hub
from search_spaces.model.files import TOKENIZER
from search_spaces.model.source import find_model
from search_spaces.units import format_size
from storage.artifact_cache import ArtifactCache
from tuner.study.problem import Problem, build_steps
from tuner.study.quality.perplexity import why_unscorable
from tuner.study.screen import Screen
from tuner.study.setup import Part, Setup, differences

_log = logging.getLogger(__name__)


def check_model(problem: Problem) -> None:
    model = problem.record.model
    if not model or not problem.backend.needs_model:
        return
    if not model.has_weights and not problem.record.compile_only:
        missing = "no safetensors weights" + ("" if model.has_tokenizer else f" and no {TOKENIZER}")
        raise InputError(f"{model.location} has {missing}; without them only --compile-only works")
    for name in filter(
        None, [problem.record.baseline.get("checkpoint"), *problem.space.dimensions.get("checkpoint", ())]
    ):
        if (other := problem.record.other_models.get(str(name))) and not other.has_weights:
            raise InputError(f"the checkpoint {name} has no weights")
    if model.has_weights and not model.bytes_to_download():
        problem.backend.check_weights()
    if problem.record.screening and (reason := why_unscreened(problem)):
        _log.warning("This study is unscreened, so trials may run out of memory: %s.", reason)


def check_formats_can_be_scored(problem: Problem) -> None:
    """Before a new study spends anything, says which of its lossy values could never win."""
    baseline, space = problem.record.baseline, problem.space
    if why := why_unscorable(problem, baseline):
        raise InputError(f"the baseline cannot run: {why}")
    listed = {name: values for name, values in space.dimensions.items() if isinstance(values, tuple)}
    for config in ({**baseline, name: value} for name, values in listed.items() for value in values):
        if not (why := why_unscorable(problem, config)):
            continue
        if problem.backend.needs_model and not problem.record.quality_windows and problem.definition.space:
            raise InputError(why)
        _log.warning("Not tried: %s.", why)


def why_unscreened(problem: Problem) -> str | None:
    """Why the study's configs are not checked against the memory limit before they run. None if they are."""
    backend = problem.backend
    if not problem.record.screening:
        return "--no-screen is set"
    is_sized = backend.memory_profile(problem.record.baseline) is not None
    if backend.needs_model:
        try:
            shape = backend.shape
        except InputError as error:
            return None if is_sized else f"the model could not be sized ({error})"
        if shape.is_guess:
            return f"the architecture {shape.family} is unknown, so the model's size is only a guess"
    return None if is_sized else f"the {backend.name} backend does not predict memory"


def check_machine(problem: Problem, cache: ArtifactCache) -> None:
    record = problem.record
    if not record.compile_only and record.toolchain.missing:
        raise InputError(f"{record.toolchain.missing}. --compile-only needs no device")
    # A recorded change means that the user gave --force to go on with other hardware.
    if not record.compile_only and not record.changes and (other := other_gpu(problem.device, record.toolchain)):
        raise InputError(
            f"the study is for {problem.device.name}, and this machine has {other}; give that as the device "
            "(`tuner devices` lists the names, and a study file can define another), or use --compile-only"
        )
    screen = Screen(problem)
    smallest = screen.smallest_config()
    if problem.device.is_cpu and not record.compile_only and (estimate := screen.estimate(smallest)):
        needed, available = estimate.profile.weights.low, usable_memory_bytes()
        if needed > available:
            raise InputError(
                f"too little RAM: the smallest weights in the space take {format_size(needed)}, "
                f"and this machine can give {format_size(available)}"
            )
    _check_disk(problem, smallest, cache)


def check_unchanged(problem: Problem) -> None:
    """Raises InputError unless this machine would build the same artifacts that the study measured."""
    record = problem.record
    today = record.updated(toolchain=problem.backend.probe())
    if record.model and not record.model.revision:  # a Hub revision never changes
        today = today.updated(model=find_model(record.model.location, Path()))
    parts = Part.MODEL
    if not problem.backend.can_build_with(today.toolchain, record.toolchain):
        parts |= Part.TARGET | Part.VERSIONS
    if changes := differences(Setup.of(record), Setup.of(today), parts):
        raise InputError(
            f"cannot build for {record.name} here: {'; '.join(map(str, changes))}. "
            f"Tune it again with `tuner run STUDY.yaml --from {record.name} --name NEW_NAME`"
        )


def _check_disk(problem: Problem, config: Config, cache: ArtifactCache) -> None:
    """Raises InputError unless the disks have room for the checkpoint and for the smallest build."""
    model = problem.record.model
    download = (
        model.bytes_to_download() if model and problem.backend.needs_model and not problem.record.compile_only else 0
    )
    build = sum(step.size_bytes for entry, step in build_steps(problem, config).items() if entry not in cache)
    needs: dict[int, int] = {}
    for folder, size in ((model_hub.cache_folder(), download), (cache.folder, build)):
        existing = _nearest_existing(folder)
        disk = existing.stat().st_dev
        needs[disk] = needs.get(disk, 0) + size
        if needs[disk] > (free := shutil.disk_usage(existing).free):
            raise InputError(
                f"too little disk: the weights need {format_size(needs[disk])} at {folder}, "
                f"which has {format_size(free)} free"
            )


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


# Tells whether the GPU in this machine is another model than the one that a study is for.

_GPU_FAMILIES = ("nvidia", "amd", "arc")  # the backends of the other families check their own hardware
_MODEL_NUMBER = re.compile(r"\b((?:g[bh]|mi|[abhlptv])\d+|\d{4}\b)([a-z]*)")  # H100, MI300X, 4090
_MEMORY = re.compile(r"(\d+) ?gb")
# A suffix is usually a spelling (MI355 for MI355X, A100D for a virtual A100), but these are products of their own.
_DISTINCT_PRODUCTS = ({"a10", "a10g"}, {"l40", "l40s"}, {"mi300a", "mi300x"})


def other_gpu(device: Device, toolchain: Toolchain) -> str | None:
    """The driver's name for the attached GPUs, if none of them can be `device`."""
    if device.family not in _GPU_FAMILIES or device.name not in (known.name for known in catalog()):
        return None
    names = toolchain.device_name or (", ".join(sorted(nvidia.card_names())) if device.family == "nvidia" else "")
    return None if any(_may_be(device.name, name.lower()) for name in names.split(", ")) else names


def _may_be(wanted: str, attached: str) -> bool:
    """A name without a model number, such as "AMD Radeon Graphics", may be any card."""
    sizes, wanted_size = _MEMORY.findall(attached), _MEMORY.search(wanted)
    if sizes and wanted_size and wanted_size[1] not in sizes:
        return False
    models, model = _MODEL_NUMBER.findall(attached), _MODEL_NUMBER.search(wanted)
    if not models or not model:
        return True
    return any(stem == model[1] and {stem + suffix, model[0]} not in _DISTINCT_PRODUCTS for stem, suffix in models)
