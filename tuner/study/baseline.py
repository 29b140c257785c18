"""The config to beat: what the study states, or else what a sensible person would deploy."""

from collections.abc import Iterator

from compile_backends.base.interface import Backend
from search_spaces.knobs import Config
from search_spaces.memory.estimate import Fit, estimate
from search_spaces.space import Space
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.study_file.space_parser import parse_choice, parse_config


def sensible_baseline(definition: StudyDefinition, backend: Backend, space: Space, reserved_bytes: int) -> Config:
    """`reserved_bytes` of the memory limit are not the config's."""
    device = backend.subject.device
    limit = max(1, (definition.limits.memory or device.memory_bytes) - reserved_bytes)
    own = space.dimensions.keys() - {knob.name for knob in space.knobs}
    stated = parse_choice(space.knobs, definition.baseline, "baseline", list(own))

    def with_settings(settings: Config) -> Config:
        return parse_config(space, {**definition.baseline, **settings}, "baseline", backend.baseline_defaults())

    def fit(config: Config) -> Fit | None:
        profile = None if backend.why_illegal(config) else backend.memory_profile(config)
        return estimate(profile, limit).fit if profile else None

    split: Config = {}
    if not device.is_cpu and "tp_degree" not in stated and fit(with_settings({})) == Fit.TOO_BIG:
        degrees = [n for n in range(2, device.most_per_machine + 1) if n in space.dimensions.get("tp_degree", ())]
        for degree in degrees:
            config = with_settings({"tp_degree": degree})
            if fit(config) not in (None, Fit.TOO_BIG) and not space.broken_rule(config):
                split = {"tp_degree": degree}
                break
    usual = {} if stated else backend.usual_settings()  # a stated baseline is what somebody does run
    for settings in _largest_batch_first(usual, space):
        if fit(config := with_settings({**split, **settings})) == Fit.FITS and not space.broken_rule(config):
            return config
    return with_settings(split)


def _largest_batch_first(usual: Config, space: Space) -> Iterator[Config]:
    """The usual settings as far as the space has them, and then with ever smaller batches."""
    others = {name: value for name, value in usual.items() if value in space.dimensions.get(name, ())}
    offered = space.dimensions.get("batch_size", ())
    sizes = [size for size in range(1, usual.get("batch_size", 0) + 1) if size in offered]
    yield from (others | {"batch_size": size} for size in reversed(sizes))
    others.pop("batch_size", None)
    if others:
        yield others
