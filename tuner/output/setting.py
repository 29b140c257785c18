"""What a study was asked, and with what it was measured, in words."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from search_spaces.devices import find_device
from search_spaces.metrics import LIMITED
from search_spaces.privacy.masking import mask
from search_spaces.units import format_rate
from search_spaces.workload import RequestLengths
from storage.records import StudyRecord
from tuner.study.comparability import short_version
from tuner.study.limits import limit_on
from tuner.study.result import StudyResult
from tuner.study.setup import Part, Setup

_DIGEST = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{20,}\b")


def short_digests(text: str) -> str:
    return _DIGEST.sub(r"\1", text)


def has_workload(record: StudyRecord) -> bool:
    """The user's own command does what it likes, whatever the study file's workload says."""
    return bool(record.traffic or (record.model and record.unit == "tokens/s"))


def workload_text(record: StudyRecord) -> str:
    workload = record.definition.workload
    rate = f" at {format_rate(workload.rate)} requests a second" if workload.rate else ""
    return (f"the trace {Path(workload.trace.file).name}" if workload.trace else _shapes(workload.requests)) + rate


def _shapes(requests: Sequence[RequestLengths]) -> str:
    total = sum(request.weight for request in requests)
    shares = [f"{request.weight / total:.0%} of " * (len(requests) > 1) for request in requests]
    return " and ".join(
        f"{share}{request.input_tokens:,} tokens in, {request.output_tokens:,} out"
        for share, request in zip(shares, requests, strict=True)
    )


def limits_held(result: StudyResult) -> dict[str, str]:
    """The limits that the user set, and the default ones that a trial was held to."""
    held = {"memory", *result.record.definition.limits.model_dump(exclude_defaults=True)}
    held |= {name for trial in result.trials for name in trial.constraints}
    limits = {name: limit_on(result.record, metric) for name, metric in LIMITED.items() if name in held}
    return {name: LIMITED[name].format(at) for name, at in limits.items() if at is not None}


def setup_facts(result: StudyResult) -> dict[str, str]:
    """Everything that two studies may differ in, named as in a study file where it has a key."""
    record, definition = result.record, result.record.definition
    device, workload, model = find_device(definition.device), definition.workload, record.model
    whole = definition.model_dump(mode="json", exclude_none=True)
    versions = Setup.of(record).fields(Part.SCRIPTS | Part.VERSIONS)
    facts = {
        "model": model and model.location,
        "model revision": model and short_digests(model.revision or model.fingerprint),
        "device": f"{device.count} × " * (device.count > 1) + device.name,
        **{f"device.{key}": value for key, value in whole["device"].items() if key not in ("name", "count")},
        "hardware": record.toolchain.device_name or record.toolchain.target,
        "cores": device.is_cpu and record.machine.cores,
        "host": ", ".join(sorted({trial.host for trial in result.trials if trial.host})),
        "backend": record.backend,
        **{f"backend.{key}": value for key, value in whole["backend"].items() if key != "name"},
        **{f"version of {name}": short_digests(short_version(each)) for name, each in versions.items()},
        "measured": "served over HTTP" if record.traffic else "without a server",
        "workload": (has_workload(record) or workload != type(workload)()) and workload_text(record),
        "workload.max_context": workload.max_context,
        "workload.shared_prefix_tokens": workload.shared_prefix_tokens,
        **{f"limits.{name}": at for name, at in limits_held(result).items()},
        **{f"quality.{key}": value for key, value in definition.quality.model_dump(exclude_defaults=True).items()},
        **{f"space.{name}": values for name, values in record.space.items()},
        "rules": "; ".join(definition.rules),
        "baseline": definition.baseline,
        **{f"{key}.{name}": value for key in ("budget", "timeouts") for name, value in whole[key].items()},
        "sampler": whole["sampler"],
        "confirmation.rounds": str(definition.confirmation.rounds),
        "seed": str(definition.seed),
    }
    return {name: _text(value) for name, value in facts.items() if value or name.startswith("space.")}


def _text(value: object) -> str:
    return mask(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
