"""The files of an IREE export."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from compile_backends.iree import compiled_for
from compile_backends.iree.runtime.settings import (
    DRAFT_FOLDER,
    MODULE_FILE,
    WEIGHTS_FILE,
    IreeSettings,
    SchedulerSettings,
)
from compile_backends.iree.targets import TARGETS
from compile_backends.iree.toolchain import installed_versions, python_version
from compile_backends.iree.tuning import own_spec
from compile_backends.plugin import SERVE_COMMAND, Capacity, Container, Deployment, Folders, ServedModel, Subject
from search_spaces.arithmetic import round_up

_UNPRIVILEGED_USER = 65532
DRAFT_PREFIX = "draft_"  # of the names of a draft model's build steps
RUNTIME = Path(__file__).parent / "runtime"
_NODE_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def served_model(
    subject: Subject,
    settings: IreeSettings,
    scheduler: SchedulerSettings,
    variables: Mapping[str, str | None],
    folders: Folders,
) -> ServedModel:
    assert subject.model is not None
    built = [folders["module"] / MODULE_FILE, folders["weights"] / WEIGHTS_FILE]
    built += folders["module"].glob(own_spec.FILE)  # the tuning spec, if the module was compiled with one
    return ServedModel(
        subject.model,
        "compile_backends.iree.runtime.served",
        [RUNTIME],
        {file.name: file for file in built},
        Capacity(settings.batch_size, settings.max_context),
        {
            "compiled_for": compiled_for.recorded(folders["module"]),
            "runtime": asdict(settings),
            "scheduler": asdict(scheduler),
            "variables": variables,
        },
        is_planned=subject.device.is_cpu,
    )


def with_draft(served: ServedModel, settings: IreeSettings, folders: Folders) -> ServedModel:
    built = [folders[f"{DRAFT_PREFIX}module"] / MODULE_FILE, folders[f"{DRAFT_PREFIX}weights"] / WEIGHTS_FILE]
    artifacts = {**served.artifacts, **{f"{DRAFT_FOLDER}/{file.name}": file for file in built}}
    return replace(served, artifacts=artifacts, settings={**served.settings, "draft": asdict(settings)})


def write(subject: Subject, served: ServedModel, output: Path) -> Deployment:
    runtime = IreeSettings(**served.settings["runtime"])
    shipped = container(subject, served.settings["compiled_for"], runtime.runtime_flags, SERVE_COMMAND)
    # One request may take the whole KV cache.
    cache_tokens = runtime.batch_size * round_up(runtime.max_context, runtime.page_size)
    return replace(served.export(output, installed_versions(subject), shipped), context=cache_tokens)


def container(
    subject: Subject, needs: Mapping[str, Any], runtime_flags: Sequence[str], command: Sequence[str]
) -> Container:
    threads = [int(flag.partition("=")[2]) for flag in runtime_flags if flag.startswith("--task_topology_group_count=")]
    vendor_image, node = TARGETS[subject.device.family].image, _NODE_ARCHITECTURES.get(needs.get("architecture", ""))
    return Container(
        command,
        vendor_image or f"python:{python_version(subject)}-slim",
        resources={"cpu": threads[-1]} if threads and subject.device.is_cpu else {},
        user=None if vendor_image else _UNPRIVILEGED_USER,
        node_labels={"kubernetes.io/arch": node} if node else {},
    )
