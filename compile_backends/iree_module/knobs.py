"""The knobs of an `iree-module` study: IREE's run-time options, and the user's own."""

from collections.abc import Collection
from typing import Any

from compile_backends.iree import knobs as iree_knobs
from compile_backends.iree_module.call import shape_knobs
from compile_backends.iree_module.options import ModuleOptions
from compile_backends.plugin import Knob, Subject
from compile_backends.shared.user_commands.template import CONFIG
from compile_backends.shared.user_commands.user_knobs import first_values, user_knob_names
from search_spaces.section import plain_key

_RUN_TIME = ("allocator", "num_cores", "worker_spin_us", "use_streams", "async_allocations", "async_caching")


def run_time_knobs(subject: Subject) -> list[Knob]:
    return [knob for knob in iree_knobs.knobs(subject) if knob.name in _RUN_TIME]


def own_knobs(subject: Subject, options: ModuleOptions) -> list[Knob]:
    """The knobs that a placeholder names, and with a model those that describe it. Any other name is a misspelling."""
    names = [name for name in user_knob_names(subject.space) if plain_key(name) not in _RUN_TIME]
    named = shape_knobs(options, names)
    describing = {knob.name for knob in iree_knobs.knobs(subject)} if subject.model else set()
    names = [name for name in names if name in named | describing or CONFIG in named]
    defaults = first_values(subject.space, names)
    return [Knob(name, "", defaults[name]) for name in names]


def recommended_space(subject: Subject, fixed: Collection[str]) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "--iree-opt-level": [None, "O3"],
        "--iree-opt-data-tiling": [None, True],
        "--iree-dispatch-creation-enable-aggressive-fusion": [None, True],
        "--iree-stream-partitioning-favor": [None, "max-concurrency"],
    }
    space: dict[str, Any] = {} if "--device_allocator" in fixed else {"allocator": ["default", "caching"]}
    if subject.device.is_cpu:
        space["num_cores"] = sorted({max(1, subject.machine.cores // 2), subject.machine.cores})
    else:
        space |= {"use_streams": [True, False], "async_allocations": [True, False]}
    return space | {"flags": {name: values for name, values in flags.items() if name not in fixed}}
