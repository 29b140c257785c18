"""Checkpoints and drafts that others have published for a model. They are only suggested, as comments."""

import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

import yaml

from compile_backends.base.interface import Planner
from search_spaces.model import hub

_MOST = 3  # of each kind
_FOR_SERVERS = re.compile(r"fp8|fp4|awq|gptq|w[48]a\d+|int[48]", re.IGNORECASE)


def suggested_knobs(planner: Planner) -> Iterator[tuple[str, Any, str]]:
    """Lines for a study's space: each is a knob, its values and a comment."""
    model = planner.subject.model
    knobs = {knob.name: knob for knob in planner.knobs()}
    if not model or model.gguf or "speculation" not in knobs:
        return
    table = yaml.safe_load(resources.files(__package__).joinpath("published.yaml").read_text("utf-8"))
    known: dict[str, list[str]] = next(
        (each for name, each in table.items() if _plain(name) == _plain(model.short_name)), {}
    )
    checkpoints, heads = list(known.get("checkpoint", ())), list(known.get("eagle3", ()))
    if "checkpoint" not in knobs:  # our own engine loads only plain checkpoints, and no heads
        checkpoints, heads = [], []
    elif model.revision:
        checkpoints += filter(_FOR_SERVERS.search, hub.most_downloaded(filter=f"base_model:quantized:{model.location}"))
        similar = hub.most_downloaded(search=f"{model.short_name} eagle3")
        heads += (name for name in similar if "eagle3" in name.lower() and _plain(model.short_name) in name.lower())
    if checkpoints and not planner.subject.device.is_cpu:
        yield "checkpoint", [None, *_first(checkpoints)], "each must pass the quality gate against `model`"
    drafts = {"eagle3": _first(heads), "draft": _first(known.get("draft", []))}
    if any(drafts.values()):
        yield "speculation", ["none", *(kind for kind, names in drafts.items() if names)], "often the largest gain"
        yield "draft_model", [*drafts["eagle3"], *drafts["draft"]], "each is tried with the kind that it suits"


def _plain(name: str) -> str:
    return name.rpartition("/")[2].lower().removeprefix("meta-")


def _first(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))[:_MOST]
