"""Finds, for each format of the weights, the fewest devices that hold a model and the largest batch that they hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from search_spaces.knobs import Config
from search_spaces.memory.decoder import generic_profile
from search_spaces.memory.estimate import estimate
from search_spaces.memory.profile import Span
from search_spaces.study_file.space_parser import parse_space
from tuner.planning.suggestions import bits_of
from tuner.planning.what_if import FitVerdict, WhatIf, pool_of

_USUAL_BATCHES = tuple(2**n for n in range(9))
_USUAL_CHUNK = 256


@dataclass(frozen=True)
class Fitter:
    judge: Callable[[Config], FitVerdict]
    values: Mapping[str, Sequence[Any]]  # the values that each knob may take

    @staticmethod
    def of(what_if: WhatIf) -> Fitter:
        """Tries the backend's recommended space, which is what a study would go on to measure."""
        planner = what_if.planner

        def judge(chosen: Config) -> FitVerdict:
            """Weights that an engine would leave on the host count too, since the device is to hold the model."""
            verdict = what_if.verdict(chosen)
            offloaded = Span.exactly(verdict.estimate.profile.offloaded_bytes)
            return replace(verdict, estimate=replace(verdict.estimate, peak=verdict.estimate.peak + offloaded))

        return Fitter(judge, parse_space(planner.knobs(), planner.recommended_space()).dimensions)

    @staticmethod
    def for_another_engine(what_if: WhatIf) -> Fitter:
        """Sizes the checkpoint as it is published, on a typical runtime that is none of our backends."""
        shape, subject = what_if.planner.shape, what_if.planner.subject

        def judge(chosen: Config) -> FitVerdict:
            config = {"dtype": "bf16" if subject.device.multiplies("bf16") else "fp16", "batch_size": 1, **chosen}
            profile = generic_profile(shape, subject.device, subject.workload, config)
            return FitVerdict(config, estimate(profile, what_if.limit_bytes), [])

        degrees = [degree for degree in what_if.tp_degrees if shape.heads % degree == 0]
        return Fitter(judge, {"tp_degree": degrees, "batch_size": _USUAL_BATCHES, "prefill_chunk": [_USUAL_CHUNK]})

    def fewest(self) -> list[FitVerdict]:
        """The smallest batch on the fewest devices, in each format that is sure to fit. The most precise is first."""
        batch, degrees = self._each("batch_size")[0], self._each("tp_degree")
        found = (self._first_to_fit(dtype | degree | batch for degree in degrees) for dtype in self._formats())
        return list(filter(None, found))

    def with_largest_batch(self, smallest: FitVerdict) -> FitVerdict:
        """The same format and count, with the largest batch that runs all at once."""
        larger = (self._fits(self._layout_of(smallest) | batch) for batch in reversed(self._each("batch_size")))
        return next(filter(_holds_its_batch, filter(None, larger)), smallest)

    def on_each_count(self, smallest: FitVerdict, largest_batch: int) -> list[FitVerdict]:
        """The same format on as many devices and more, each with the largest batch limit that fits."""
        layout = self._layout_of(smallest)
        degrees = [each for each in self._each("tp_degree") if each.get("tp_degree", 1) >= layout.get("tp_degree", 1)]
        batches = [each for each in reversed(self._each("batch_size")) if each.get("batch_size", 1) <= largest_batch]
        found = (self._first_to_fit(layout | degree | batch for batch in batches) for degree in degrees)
        return list(filter(None, found)) or [smallest]

    def most_precise(self) -> FitVerdict | None:
        """The most precise format that is likely to fit, on the fewest devices. None if there is none."""
        legal = (verdict for verdict in self._single_sequences() if not verdict.objections)
        return next((each for each in legal if each.estimate.peak.likely <= each.estimate.limit_bytes), None)

    def leanest(self) -> FitVerdict:
        """The config that comes nearest to fitting."""
        return min(self._single_sequences(), key=lambda each: (bool(each.objections), each.estimate.peak.likely))

    def _single_sequences(self) -> Iterator[FitVerdict]:
        for dtype in self._formats():
            for degree in self._each("tp_degree"):
                yield from self._verdicts(dtype | degree | self._each("batch_size")[0])

    def _formats(self) -> list[dict[str, Any]]:
        """Leaves out fp32, which never needs fewer devices than a 16-bit format."""
        formats = sorted(self.values.get("dtype", ()), key=lambda dtype: -bits_of(dtype))
        return [{"dtype": dtype} for dtype in formats if bits_of(dtype) <= 16] or [{}]

    def _each(self, knob: str) -> list[dict[str, Any]]:
        return [{knob: value} for value in sorted(self.values.get(knob, ()))] or [{}]

    def _layout_of(self, verdict: FitVerdict) -> dict[str, Any]:
        return {knob: verdict.config[knob] for knob in ("dtype", "tp_degree") if knob in self.values}

    def _first_to_fit(self, choices: Iterable[Config]) -> FitVerdict | None:
        return next(filter(None, map(self._fits, choices)), None)

    def _fits(self, chosen: Config) -> FitVerdict | None:
        return next((verdict for verdict in self._verdicts(chosen) if verdict.works), None)

    def _verdicts(self, chosen: Config) -> Iterator[FitVerdict]:
        """First with the other knobs at their defaults, then with those that save memory at no cost in quality."""
        yield self.judge(chosen)
        savings: dict[str, Any] = {"attention": "fused"} if "fused" in self.values.get("attention", ()) else {}
        if chunks := [chunk for chunk in self.values.get("prefill_chunk", ()) if chunk]:
            savings["prefill_chunk"] = min(chunks)
        if savings:
            yield self.judge({**savings, **chosen})


def _holds_its_batch(verdict: FitVerdict) -> bool:
    """An engine with a KV pool starts whatever its batch limit, but runs only the requests that the pool holds."""
    pool = pool_of(verdict.estimate)
    return not pool or pool.requests >= verdict.config.get("batch_size", 1)


def count_for_another_engine(what_if: WhatIf) -> int | None:
    """The fewest devices on which a typical engine would fit the model. None if one machine is not enough."""
    return next((verdict.config["tp_degree"] for verdict in Fitter.for_another_engine(what_if).fewest()), None)


def another_engine_note(count: int, device: str) -> str:
    return f"Another engine could fit the model, as it is published, on {count} × {device}."
