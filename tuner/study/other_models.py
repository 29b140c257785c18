"""The models that a study's knobs name, such as other checkpoints and drafts. It loads no others."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from search_spaces.errors import FieldError, InputError
from search_spaces.knobs import Config
from search_spaces.model.source import ModelSource, find_model
from search_spaces.space import Space
from storage.records import StudyRecord


def pin_other_models(
    space: Space, baseline: Config, folder: Path, pinned: Mapping[str, ModelSource]
) -> dict[str, ModelSource]:
    """Fixes each one's commit or fingerprint. Those that are `pinned` already stay so, for the trials that ran them."""
    models = dict(pinned)
    for knob in (knob.name for knob in space.knobs if knob.names_model):
        for section, values in (("space", space.dimensions.get(knob, ())), ("baseline", [baseline.get(knob)])):
            for name in (str(value) for value in values if value is not None and str(value) not in models):
                try:
                    models[name] = find_model(name, folder)
                except InputError as error:
                    raise FieldError((section, knob), str(error)) from error
    return models


def changed_models(record: StudyRecord) -> Iterator[str]:
    """The local ones that are gone or differ from what the study pinned. A commit on the Hub never changes."""
    for name, pinned in record.other_models.items():
        try:
            if not pinned.revision and find_model(name, Path(record.folder)).differs_from(pinned):
                yield name
        except InputError:
            yield name
