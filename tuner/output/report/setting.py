"""What a study was asked, and with what it was measured."""

from collections import Counter
from collections.abc import Iterator

from search_spaces.devices import find_device
from search_spaces.units import format_duration
from tuner.output.setting import has_workload, limits_held, short_digests, workload_text
from tuner.output.text import counted
from tuner.study.result import StudyResult


def subtitle(result: StudyResult) -> list[str]:
    record, device = result.record, find_device(result.record.definition.device)
    return [
        *([record.model.short_name] if record.model else []),
        f"{record.backend} on {f'{device.count} × ' * (device.count > 1)}{device.name}",
        *([workload_text(result.record)] if has_workload(result.record) else []),
        counted(len(result.trials), "trial") + f" in {format_duration(result.spent_seconds)}" * bool(result.trials),
    ]


def facts(result: StudyResult) -> Iterator[tuple[str, str]]:
    record, definition = result.record, result.record.definition
    if model := record.model:
        yield "Model", f"{definition.model}" + (f" at {model.revision[:12]}" if model.revision else "")
    yield "Target", record.toolchain.target
    if versions := record.toolchain.versions:
        yield "Versions", short_digests(", ".join(f"{name} {version}" for name, version in versions.items()))
    if hosts := Counter(trial.host for trial in result.trials if trial.host):
        yield "Measured on", ", ".join(hosts)
    if has_workload(result.record):
        yield "Workload", f"{workload_text(result.record)}; a context of {definition.workload.context:,}"
    yield "Limits", ", ".join(f"{name} {at}" for name, at in limits_held(result).items())
    yield "Space", f"{counted(result.space.size, 'combination')} of {counted(len(result.space.varying), 'knob')}"
    if definition.rules:
        yield "Rules", "; ".join(definition.rules)
    yield (
        "Search",
        f"{definition.sampler.name}, seed {definition.seed}" + (f"; {record.ending}" if record.ending else ""),
    )
