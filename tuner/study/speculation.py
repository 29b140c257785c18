"""Speculation is measured only on real text: on random tokens, how often it guesses right says nothing."""

from collections.abc import Iterator
from pathlib import Path

from compile_backends.base.interface import Planner
from search_spaces.knobs import Config
from search_spaces.model.files import TOKENIZER
from search_spaces.space import Space
from search_spaces.study_file.definition import Quality
from storage.records import StudyRecord
from tuner.study.quality.text import quality_windows

_ALL_OF_IT = 100_000  # tokens
_VALUES_CHECKED = 16  # of each knob


def speculates(backend: Planner, config: Config) -> bool:
    return backend.needs_model and backend.standard_knobs(config).get("speculation", "none") != "none"


def may_speculate(backend: Planner, space: Space, baseline: Config) -> bool:
    """Whether any config of a study does. All its trials then get the same kind of prompts."""
    if "speculation" not in backend.standard_knobs(baseline):
        return False
    changes = ({name: value} for name, values in space.dimensions.items() for value in values[:_VALUES_CHECKED])
    configs = (space.complete({**space.choice_like(baseline), **change}) for change in changes)
    return speculates(backend, baseline) or any(speculates(backend, config) for config in configs)


def prose_for(backend: Planner, space: Space, baseline: Config) -> list[int]:
    """Our own text in the model's tokens. Empty if no config speculates, or the model has no tokenizer."""
    if not may_speculate(backend, space, baseline):
        return []
    windows = quality_windows(Quality(tokens=_ALL_OF_IT), backend.subject.model, Path())
    return [token for window in windows for token in window]


def why_unmeasurable(record: StudyRecord, backend: Planner, config: Config) -> Iterator[str]:
    if not record.prose and not backend.subject.has_real_text and speculates(backend, config):
        yield f"speculation needs real text: give a trace that has the prompts, or a model with a {TOKENIZER}"


def caveats(backend: Planner, config: Config) -> Iterator[str]:
    if speculates(backend, config) and not backend.subject.has_real_text:
        yield (
            "speculation was measured on passages of English prose, because the workload has no text; on your prompts"
            " it may guess right more often or less, so give a trace that has them"
        )
