"""Completes a config.json through transformers, which knows each family's defaults and spellings.

That happens in a child process with PyTorch hidden: transformers would import it, which takes seconds.
"""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from search_spaces.errors import InputError
from search_spaces.model.files import MODELOPT_CONFIG, refuse_lfs_pointer
from search_spaces.shapes.fields import MAX_LAYERS

_LAYER_COUNT = re.compile(r"(num|n)_(\w+_)?layers?|depth")
_TIED = "tie_word_embeddings"
_COMPLETE = """
import json, sys
sys.modules["torch"] = None
from transformers import CONFIG_MAPPING
def complete(given):
    if given.get("model_type") in CONFIG_MAPPING:
        return CONFIG_MAPPING[given["model_type"]].from_dict(given).to_dict()
    names = "text_config", "llm_config", "language_config"
    return given | {name: complete(given[name]) for name in names if isinstance(given.get(name), dict)}
print(json.dumps(complete(json.load(sys.stdin)), default=str))
"""


def read_config(path: Path) -> dict[str, Any]:
    """A family that transformers does not know comes back as it is. A model's own code never runs."""
    given = _read_json(path)
    if isinstance(given, dict) and isinstance(layer := given.pop("transformer_layer_config", None), dict):
        given |= layer  # the `speculators` library keeps a draft head's own sizes there
    if not isinstance(given, dict) or not isinstance(given.get("model_type"), str):
        raise InputError(f"{path} is not a model's config: it has no model_type")
    _refuse_too_many_layers(given, path)
    _share_tying(given)
    if not given.get("quantization_config") and (modelopt := path.with_name(MODELOPT_CONFIG)).is_file():
        given["quantization_config"] = _read_json(modelopt)
    try:
        return dict(json.loads(_complete(json.dumps(given))))
    except subprocess.CalledProcessError as error:
        cause = (error.stderr.strip().splitlines() or ["no reason given"])[-1].strip()
        raise InputError(f"transformers rejects {path}: {cause}") from error


def _read_json(path: Path) -> Any:
    try:
        refuse_lfs_pointer(path)
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _refuse_too_many_layers(config: dict[str, Any], path: Path) -> None:
    """Checked before transformers sees the config, because it builds lists with an entry for each layer."""
    for name, value in config.items():
        if isinstance(value, dict):
            _refuse_too_many_layers(value, path)
        elif _LAYER_COUNT.fullmatch(name) and isinstance(value, int | float) and value > MAX_LAYERS:
            raise InputError(f"{path} gives {name} as {value:,}, and the limit is {MAX_LAYERS:,} layers")


def _share_tying(config: dict[str, Any]) -> None:
    """A multimodal config may say at either level whether the head is tied. No default may then contradict it."""
    if isinstance(text := config.get("text_config"), dict):
        if config["model_type"] == "mistral3" and _TIED not in config:
            text.setdefault(_TIED, False)  # transformers' default is to tie, but checkpoints that omit it have a head
        for source, target in ((config, text), (text, config)):
            if _TIED in source:
                target.setdefault(_TIED, source[_TIED])


@functools.cache
def _complete(config: str) -> str:
    command = [sys.executable, "-P", "-c", _COMPLETE]
    return subprocess.run(command, input=config, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
