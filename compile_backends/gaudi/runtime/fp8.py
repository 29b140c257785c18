"""FP8 through Intel Neural Compressor: one process records each tensor's range, and later ones scale by it."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from neural_compressor.torch import quantization  # type: ignore[import-not-found]

_RANGES = "ranges"  # the prefix of the range files' names


class Quantizer:
    def __init__(self, scales: Path, kv_dtype: str, *, recording: bool) -> None:
        self._scratch, self._recording = tempfile.TemporaryDirectory(prefix="tuner-"), recording
        scratch = Path(self._scratch.name)
        if not recording:  # the library writes next to the ranges that it reads, so it gets a copy
            scales = shutil.copytree(scales, scratch / "scales")
        settings = {
            "method": "HOOKS",
            "mode": "MEASURE" if recording else "QUANTIZE",
            "observer": "maxabs",
            "scale_method": "maxabs_hw",
            "blocklist": {"types": [] if kv_dtype == "fp8" else ["KVCache"], "names": []},
            "dump_stats_path": str(scales / _RANGES),
        }
        self._file = scratch / "quantization.json"
        self._file.write_text(json.dumps(settings))
        os.environ["QUANT_CONFIG"] = str(self._file)  # some model families behave differently when this is set

    def __call__(self, model: Any) -> Any:
        config = quantization.FP8Config.from_json_file(str(self._file))
        return quantization.prepare(model, config) if self._recording else quantization.convert(model, config)

    @staticmethod
    def save_ranges(model: Any) -> None:
        quantization.finalize_calibration(model)
