"""The checks and the timings. One that fails is noted, and the rest go on."""

import json
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.direct import Direct
from benchmarks.gpu import iree_side, pytorch_side
from benchmarks.gpu.isolation import in_own_process
from benchmarks.gpu.scales import Scale, write_checkpoint
from search_spaces.units import format_size
from tuner.measure.full_batches import batch_request

Knobs = Mapping[str, Any]
_TUNED = {"projections": "fused", "sampling": "device", "allocator": "caching"}
_FIGURES = {"decode": "decode_bytes_per_second", "prefill": "prefill_flops_per_second", "throughput": "throughput"}
_PREFILL_KNOBS = ("prefill_tile", "prefill_subgroups", "attention_tile")
_CHECKED_TOKENS = 4  # of each sequence: one from prefill, and the rest from decode
# The largest error of one token's logits, relative to their size. Wrong code gives about 1.
_TOLERANCE, _TOLERANCE_OF_8_BITS = 0.02, 0.25


@dataclass
class Suite:
    device: str
    scale: Scale
    folder: Path
    overrides: Knobs
    results: dict[str, Any] = field(default_factory=lambda: {"logits": [], "runs": [], "pytorch": [], "failures": []})

    def run(self) -> None:
        bandwidth, rate = in_own_process(pytorch_side.ceilings, self._torch_device, self.scale)
        self._note(f"{self.device}: a copy moves {bandwidth / 1e9:,.0f} GB/s, and fp16 does {rate / 1e12:.3g} TFLOP/s")
        self.results |= {"device": self.device, "bytes_per_second": bandwidth, "flops_per_second": rate}
        for number, (model, config) in enumerate(self.scale.models.items()):
            write_checkpoint(self.folder / model, config)
            formats = [] if number else [*self._variants(model, "dtype"), *self._variants(model, "kv_dtype")]
            if formats:
                write_checkpoint(self.folder / f"{model}-ternary", config | {"num_hidden_layers": 2}, ternary=True)
                self._check_logits(f"{model}-ternary", formats)
            self._time_ours(model, formats)
            runs = [run for run in self.results["runs"] if run["model"] == model]
            fastest = [_best(runs, goal) for goal in _FIGURES]
            self._check_logits(model, [{}, *(run["knobs"] for run in fastest if run)])
            for batch_size in self.scale.batch_sizes:
                self._time_pytorch(model, batch_size)

    def _check_logits(self, model: str, variants: Sequence[Knobs]) -> None:
        """The prompts fill several tiles of rows, almost a page, and a single token."""
        generator, longest = random.Random(0), self.scale.long_prompt // 4
        vocabulary = json.loads((self.folder / model / "config.json").read_text())["vocab_size"]
        sequences = [generator.choices(range(vocabulary), k=n + _CHECKED_TOKENS) for n in (longest + 12, 30, 0)]
        with self._attempt(f"{model}: the logits of transformers"):
            job = self._torch_device, self.folder / model, sequences, _CHECKED_TOKENS
            expected = in_own_process(pytorch_side.logits, *job)
            for knobs in variants:
                with self._attempt(f"{model}: logits with {knobs}"):
                    direct = self._direct(model, (len(sequences[0]), 1), {"batch_size": len(sequences), **knobs})
                    found = iree_side.logits(direct, sequences[: direct.config["batch_size"]], _CHECKED_TOKENS)
                    self._compare(model, knobs, direct, found, expected[: len(found)])

    def _compare(self, model: str, knobs: Knobs, direct: Direct, found: Any, expected: Any) -> None:
        error = float((np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max())
        rounds_activations = direct.config["kv_dtype"] in ("int8", "fp8") or direct.config["dtype"] == "fp8"
        tolerance = _TOLERANCE_OF_8_BITS if rounds_activations else _TOLERANCE
        if not error <= tolerance:  # also true of NaN
            raise ValueError(f"they differ from those of transformers by {error:.1%}, and the limit is {tolerance:.0%}")
        self.results["logits"].append({"model": model, "knobs": knobs, "error": error})
        self._note(f"{model}: logits with {knobs} are within {error:.2%} of those of transformers")

    def _time_ours(self, model: str, formats: Sequence[Knobs]) -> None:
        scale = self.scale
        self._climb(model, "decode", scale.request, {"batch_size": 1}, "matvec_tile", "attention_tile")
        tiles = self._climb(model, "prefill", (scale.long_prompt, 2), {"batch_size": 1}, *_PREFILL_KNOBS)
        for batch_size in scale.batch_sizes:
            self._climb(model, "throughput", scale.request, {**tiles, "batch_size": batch_size}, "decode_tile")
        for knobs in formats:
            self._time(model, "memory", scale.request, {"batch_size": scale.batch_sizes[0], **knobs})

    def _climb(self, model: str, goal: str, request: tuple[int, int], best: Knobs, *names: str) -> Knobs:
        """Tries the recommended values of one knob after another, and keeps each that is faster."""
        fastest = self._time(model, goal, request, best)
        for change in (change for name in names for change in self._variants(model, name)):
            if (speed := self._time(model, goal, request, tried := {**best, **change})) > fastest:
                best, fastest = tried, speed
        return best

    def _time(self, model: str, goal: str, request: tuple[int, int], knobs: Knobs) -> float:
        """Returns the throughput, or 0 if there is none."""
        with self._attempt(label := f"{model}: {goal} with {knobs}"):
            direct = self._direct(model, request, knobs)
            if reasons := direct.problem.backend.why_illegal(direct.config):
                self._note(f"{label} is left out: {reasons[0]}")
                return 0
            reading = iree_side.measure(direct)
            self.results["runs"].append({"model": model, "goal": goal, "knobs": knobs, **asdict(reading)})
            peak = format_size(reading.peak_bytes) if reading.peak_bytes else "unknown"
            predicted = format_size(reading.predicted_bytes)
            self._note(f"{label}: {reading.throughput:,.1f} tokens/s, peak {peak}, predicted {predicted}")
            return reading.throughput
        return 0

    def _time_pytorch(self, model: str, batch_size: int) -> None:
        with self._attempt(label := f"{model}: torch.compile at batch {batch_size}"):
            direct = self._direct(model, self.scale.request, {"batch_size": batch_size})
            request = replace(batch_request(direct.problem, direct.config), enough_seconds=0)
            report = in_own_process(pytorch_side.measure, self._torch_device, self.folder / model, request)
            self.results["pytorch"].append({"model": model, "batch_size": batch_size, "throughput": report.throughput})
            self._note(f"{label}: {report.throughput:,.1f} tokens/s")

    def _variants(self, model: str, knob: str) -> list[Knobs]:
        """The knob's other values in the recommended space. One that the command line sets has none."""
        direct = self._direct(model, self.scale.request, {})
        values = [] if knob in self.overrides else direct.problem.space.dimensions.get(knob, ())
        return [{knob: value} for value in values if value != direct.config[knob]]

    def _direct(self, model: str, request: tuple[int, int], knobs: Knobs) -> Direct:
        return Direct.of(
            {**_TUNED, **self.overrides, **knobs},
            model=str(self.folder / model),
            backend="iree",
            device=self.device,
            workload={"input_tokens": request[0], "output_tokens": request[1]},
            timeouts={"compile": "30min"},  # it also bounds the conversion of the weights
        )

    @property
    def _torch_device(self) -> str:
        return "cpu" if self.device == "cpu" else "cuda"  # PyTorch's ROCm build calls AMD's GPUs so too

    @contextmanager
    def _attempt(self, label: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # a failed build or run exits
            self.results["failures"].append(f"{label}: {error}")
            self._note(f"FAILED {label}: {error}")

    def _note(self, text: str) -> None:
        """Also saves the results, so that an interrupted benchmark leaves what it has found."""
        print(text, flush=True)
        (self.folder / "results.json").write_text(json.dumps(self.results, indent=1))


def _best(runs: Sequence[Mapping[str, Any]], goal: str) -> Mapping[str, Any] | None:
    return max((run for run in runs if run["goal"] == goal), key=lambda run: run[_FIGURES[goal]], default=None)


def goals(results: Mapping[str, Any], model: str) -> dict[str, float | None]:
    """A model's best figures, and the median error of all the peaks. None where no run gave one."""

    def best(goal: str, against: float | None) -> float | None:
        run = _best([run for run in results["runs"] if run["model"] == model], goal)
        return run[_FIGURES[goal]] / against if run and against else None

    pytorch = max((run["throughput"] for run in results["pytorch"] if run["model"] == model), default=None)
    errors = [abs(run["predicted_bytes"] / run["peak_bytes"] - 1) for run in results["runs"] if run["peak_bytes"]]
    return {
        "decode": best("decode", results["bytes_per_second"]),
        "prefill": best("prefill", results["flops_per_second"]),
        "throughput": best("throughput", pytorch),
        "memory": statistics.median(errors) if errors else None,
    }
