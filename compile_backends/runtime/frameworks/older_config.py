"""Lets transformers 4 read a config that transformers 5 saved.

Version 5 keeps the rotary embedding's settings in `rope_parameters`. Version 4 ignores that field without a warning,
and runs the model with its family's defaults.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CONFIG = "config.json"
# These settings were fields of the config itself, and GPT-NeoX had its own names for them.
_FIELDS = {"rope_theta": "rope_theta", "partial_rotary_factor": "partial_rotary_factor"}
_GPT_NEOX_FIELDS = {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"}


def for_transformers_4(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config with the older fields added. A config that needs none comes back equal."""
    older = dict(config)
    if isinstance(text := config.get("text_config"), dict):
        older["text_config"] = for_transformers_4(text)
    rope = dict(config.get("rope_parameters") or {})
    if "full_attention" in rope:  # Gemma 3 has one set of parameters for each kind of layer
        if local_base := (rope.get("sliding_attention") or {}).get("rope_theta"):
            older["rope_local_base_freq"] = local_base
        rope = dict(rope["full_attention"])
    names = _GPT_NEOX_FIELDS if config.get("model_type") == "gpt_neox" else _FIELDS
    older |= {field: rope.pop(name) for name, field in names.items() if name in rope}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        older["rope_scaling"] = config.get("rope_scaling") or rope
    return older


@contextmanager
def readable_checkpoint(folder: Path) -> Iterator[Path]:
    """Yields a folder that this interpreter's transformers reads rightly: `folder`, or links with another config."""
    import transformers

    config = json.loads((folder / _CONFIG).read_bytes())
    if not transformers.__version__.startswith("4.") or (older := for_transformers_4(config)) == config:
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="tuner-") as links:
        for file in folder.iterdir():
            if file.name != _CONFIG:
                Path(links, file.name).symlink_to(file.absolute())
        Path(links, _CONFIG).write_text(json.dumps(older))
        yield Path(links)
