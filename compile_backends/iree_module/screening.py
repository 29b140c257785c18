"""Predicts a module's memory as if the `iree` backend had written it from the study's model."""

from compile_backends.iree.backend import IreeBackend
from compile_backends.plugin import Config, MemoryProfile, Space, Subject


def memory_profile(subject: Subject, config: Config) -> MemoryProfile | None:
    """None if the `iree` backend does not support the model, or the value of a knob that it shares with the study."""
    iree = IreeBackend(subject)
    if not subject.model or iree.why_model_is_unsupported():
        return None
    knobs = iree.knobs()
    try:
        shared = {knob.name: knob.parse(config[knob.name]) for knob in knobs if knob.name in config}
    except ValueError:
        return None
    completed = Space(knobs, {}).complete(shared)
    return None if iree.why_illegal(completed) else iree.memory_profile(completed)
