"""The answer of `tuner estimate`: whether one config fits on a device, and which changes would make it fit."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from compile_backends.base.interface import Planner
from search_spaces.errors import InputError
from search_spaces.knobs import Config, as_text
from search_spaces.memory.estimate import Calibration, Fit
from search_spaces.model.source import ModelSource, find_model
from search_spaces.study_file.definition import StudyDefinition
from tuner.planning.fitting import another_engine_note, count_for_another_engine
from tuner.planning.speed import MOST_CLIENTS, WIDER_RANGES, Prediction, Speed, typical_request, why_unpredictable
from tuner.planning.suggestions import Suggestion, suggest
from tuner.planning.what_if import FitVerdict, WhatIf, pool_of
from tuner.study.backend_choice import OWN_ENGINE, candidates, model_objections, refusal, switch_note, way_out
from tuner.study.checkable import why_context_is_too_long
from tuner.study.problem import planner_type


@dataclass(frozen=True)
class Estimation:
    planner: Planner
    verdict: FitVerdict
    unsupported: list[str]
    suggestions: list[Suggestion]
    notes: list[str]
    concurrency: int | None = None
    speed: Speed | None = None  # for that many clients

    def with_speed(self, concurrency: int) -> "Estimation":
        """Adds the speed of one replica for so many clients in a closed loop, or a note on why it is unknown."""
        if not 1 <= concurrency <= MOST_CLIENTS:
            raise InputError(f"the concurrency must be from 1 to {MOST_CLIENTS:,}, the most that are simulated")
        will_not_run = self.unsupported or self.verdict.estimate.fit == Fit.TOO_BIG
        reason = "the config would not run" if will_not_run else why_unpredictable(self.planner, self.verdict.config)
        if reason:
            return replace(self, concurrency=concurrency, notes=[*self.notes, f"No speed is predicted: {reason}."])
        prediction = Prediction.of(self.planner, self.verdict, typical_request(self.planner.subject.workload.requests))
        notes = [*self.notes, *([WIDER_RANGES] if prediction.doubt > 1 else [])]
        if prediction.largest_batch < concurrency:
            notes.append(f"About {prediction.largest_batch:,} of the clients are served at once, and the rest wait.")
        return replace(self, concurrency=concurrency, speed=prediction.in_closed_loop(concurrency), notes=notes)

    @property
    def is_refused(self) -> bool:
        """A server that will not start is not said to fit. A knob that it merely lacks would not stop it."""
        will_not_start = bool(self.verdict.objections or model_objections(self.planner))
        return self.planner.always_served and will_not_start and self.verdict.estimate.fit != Fit.TOO_BIG

    def as_json(self) -> dict[str, Any]:
        estimate, pool = self.verdict.estimate, pool_of(self.verdict.estimate)
        return {
            "fit": "refused" if self.is_refused else str(estimate.fit),
            "unsupported": self.unsupported,
            "parameters": self.planner.shape.parameters,
            "peak_bytes": estimate.peak.likely,
            "low_bytes": estimate.peak.low,
            "high_bytes": estimate.peak.high,
            "limit_bytes": estimate.limit_bytes,
            "parts": {name: span.likely for name, span in estimate.profile.parts.items()},
            "kv_bytes_per_token": estimate.profile.kv_bytes_per_token,
            **({"kv_pool_bytes": pool.size_bytes, "kv_pool_tokens": pool.tokens} if pool else {}),
            **({"host_cache_bytes": size} if (size := estimate.profile.host_cache_bytes) else {}),
            "largest_allocation_bytes": estimate.profile.largest_allocation.size_bytes,
            "largest_allocation": estimate.profile.largest_allocation.what,
            **({"speed": self.speed and asdict(self.speed)} if self.concurrency else {}),
            "suggestions": [suggestion.changes for suggestion in self.suggestions],
            "notes": self.notes,
            "device": self.planner.subject.device.name,
            "backend": self.planner.name,
            "config": self.verdict.config,
        }


def estimate_config(
    definition: StudyDefinition,
    given: Mapping[str, Any],
    learned: Callable[[Planner], Calibration] | None = None,
    model: ModelSource | None = None,
) -> Estimation:
    """`given` holds the knobs that differ from the backend's defaults."""
    backend = planner_type(definition)
    if not backend.needs_model or not definition.model:
        raise InputError(f"the {backend.name} backend knows nothing of a model's memory; give another --backend")
    model = model or find_model(definition.model, Path.cwd(), config_only=True)
    model.check_generates()
    what_ifs = (
        WhatIf.of(definition, planner, learned(planner) if learned else None)
        for planner in candidates(definition, Path.cwd(), model)
    )
    what_if, switch = _most_able(what_ifs, given)
    asked = what_if.parse(given)
    chosen = what_if.split_if_too_big(asked)
    verdict = what_if.verdict(chosen)
    if too_long := why_context_is_too_long(what_if.planner, verdict.config):  # no knob or backend can help
        return Estimation(what_if.planner, verdict, [too_long], [], list(verdict.estimate.profile.notes))
    suggestions, notes = suggest(what_if, chosen), list(_notes(definition, what_if, asked, verdict))
    if verdict.estimate.fit == Fit.TOO_BIG and not suggestions and (count := count_for_another_engine(what_if)):
        note = another_engine_note(count, what_if.planner.subject.device.name)
        notes.append(note if what_if.model_objections else f"{note} {OWN_ENGINE}.")
    return Estimation(
        planner=what_if.planner,
        verdict=verdict,
        unsupported=what_if.standing_objections(chosen) + verdict.objections,
        suggestions=suggestions,
        notes=[*switch, *verdict.estimate.profile.notes, *notes],
    )


def _most_able(what_ifs: Iterable[WhatIf], given: Mapping[str, Any]) -> tuple[WhatIf, list[str]]:
    """The device's own backend, unless it lacks the model, a knob or a value. Then the first that has it, and a note.

    A config that the device's own backend has and refuses stays with it, because a study would be refused too. Among
    the others, a server is chosen only for a knob of its own: it queues what its memory does not hold, so it cannot
    say whether a batch fits.
    """
    tried: list[WhatIf] = []
    for what_if in what_ifs:
        if what_if.planner.always_served and any(each.knows(given) for each in tried):
            continue
        tried.append(what_if)
        if tried[0].has(given) or not what_if.why_not(given):
            break
    own = tried[0]
    best = min(tried, key=lambda each: (bool(each.why_not(given)), not each.knows(given), bool(each.model_objections)))
    if best is own:
        return own, []
    what = None if own.model_objections else "this config"
    return best, [switch_note(best.planner, refusal(own.planner, own.model_objections or own.why_not(given), what))]


def _notes(definition: StudyDefinition, what_if: WhatIf, asked: Config, verdict: FitVerdict) -> Iterator[str]:
    planner, config = what_if.planner, verdict.config
    if verdict.estimate.peak != verdict.estimate.profile.total:
        yield "The peak and its range are corrected by what earlier studies measured."
    if (count := what_if.device_count or 1) > 1 and "tp_degree" not in asked:
        yield f"One copy of the model uses {what_if.devices_for(config)} of the {count} devices, as tp_degree says."
    for name, value in asked.items():
        if config[name] != value:
            yield f"{name} cannot be set for this model and config, and stays {as_text(config[name])}."
    if (pool := pool_of(verdict.estimate)) and 0 < pool.requests < asked.get("batch_size", 0):
        yield f"The KV pool holds only {pool.requests:,} of these requests at once; the rest of the batch would wait."
    if what_if.model_objections:
        yield f"{way_out(definition, planner)}."
    elif not definition.backend.name and what_if.why_not(asked):
        others = (WhatIf.of(definition, each) for each in candidates(definition, Path.cwd(), planner.model))
        if able := next((each.planner.name for each in others if not each.why_not(asked)), None):
            yield f"The {able} backend can run this config: give --backend {able}."
        elif any(what_if.is_foreign(name, value) for name, value in asked.items()):
            yield f"No backend for {planner.subject.device.name} runs this config. {OWN_ENGINE}."
