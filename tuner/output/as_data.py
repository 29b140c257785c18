"""A study as data for other programs: one config, the study file, or the trials."""

import csv
import io
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from search_spaces.errors import InputError
from search_spaces.knobs import Config, Knob, KnobValue, as_text, flag_arguments, is_flag, variables
from search_spaces.metrics import METRICS
from search_spaces.privacy.keys import STAND_IN
from search_spaces.units import GIB, MIB
from search_spaces.workload import Workload
from storage.records import StudyRecord
from tuner.study.problem import Problem
from tuner.study.result import StudyResult

# A config alone, for the user's own charts and scripts.


def config_text(config: Config, record: StudyRecord, form: str) -> str:
    if form == "json":
        return json.dumps(config, indent=2) + "\n"
    if form == "yaml":
        return yaml.safe_dump(dict(config), sort_keys=False)
    return "".join(f"{line}\n" for line in _shell_lines(config, Problem.of(record).space.knobs))


def _shell_lines(config: Config, knobs: Sequence[Knob]) -> Iterator[str]:
    """Knobs get a prefix, so that one named `path` or `home` leaves the shell's own variables alone."""
    own = variables(config, knobs)
    named = [name for name in config if name not in own and not is_flag(name)]
    shell_names = {name: "KNOB_" + re.sub(r"[^A-Z0-9]", "_", name.upper()) for name in named}
    taken = [*shell_names.values(), *own, "TUNER_FLAGS"]
    if twice := next((name for name in taken if taken.count(name) > 1), None):
        raise InputError(f"two settings would both be the variable {twice}; use --config json or yaml")
    if named:
        yield "# Knobs. No engine reads these variables: pass them on in your own script."
        yield from (_export(shell_names[name], "" if config[name] is None else as_text(config[name])) for name in named)
    if any(map(is_flag, config)):
        yield '# Flags, as the words of a command line: eval "set -- $TUNER_FLAGS" makes them arguments.'
        yield _export("TUNER_FLAGS", shlex.join(flag_arguments(config)))
    if own:
        yield "# Environment variables, as they were when the config was measured."
        yield from (f"unset {name}" if value is None else _export(name, value) for name, value in own.items())


def _export(name: str, value: str) -> str:
    if STAND_IN.search(value):
        return f"# {name} held a key, so set it yourself."
    return f"export {name}={shlex.quote(value)}"


# A stored study as a study file again.

_FLOAT = "tag:yaml.org,2002:float"


class _StudyFileDumper(yaml.SafeDumper):
    """A study file reads 1e-05 as a number and 1.0e-05 as text, which is the reverse of what PyYAML assumes."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = not any(isinstance(item, dict | list) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)


_StudyFileDumper.add_implicit_resolver(_FLOAT, re.compile(r"-?\d(\.\d+)?e[+-]\d+$"), list("-0123456789"))
_StudyFileDumper.add_representer(float, lambda dumper, number: dumper.represent_scalar(_FLOAT, repr(number)))
_StudyFileDumper.add_representer(list, _StudyFileDumper.represent_list)


def study_file_content(record: StudyRecord) -> dict[str, Any]:
    """Leaves out the defaults, and spells out the backend and the space that the study was given."""
    definition = record.definition
    whole = definition.model_dump(mode="json")
    content = definition.model_dump(mode="json", exclude_defaults=True)
    content["device"] = {"name": definition.device.name} | content.get("device", {})
    content["space"], content["sampler"] = record.space, whole["sampler"] if "sampler" in content else None
    content["workload"] = _workload(definition.workload) if "workload" in content else None
    # A limit that the user wrote gets a warning if it goes unchecked, even where it has the default's value.
    stated = {*record.stated_limits, *content.get("limits", ())}
    content["limits"] = {name: limit for name, limit in whole["limits"].items() if name in stated}
    for section in ("device", "limits"):
        if size := getattr(definition, section).memory:
            content[section]["memory"] = _exact_size(size)
    return {key: content[key] for key in whole if content.get(key) not in (None, {})}


def study_file_text(record: StudyRecord) -> str:
    comments = [f"# Relative paths start in {record.folder!a}, so save this file there.\n"]
    if record.model and record.model.revision:
        comments.append(f"# The model was at revision {record.model.revision}.\n")
    text = yaml.dump(study_file_content(record), Dumper=_StudyFileDumper, sort_keys=False, width=120)
    return "".join(comments) + text


def _workload(workload: Workload) -> dict[str, Any]:
    content = workload.model_dump(mode="json", exclude_defaults=True, exclude={"requests"})
    if workload.trace:  # the stored shapes were read from the trace
        return content
    requests = [each.model_dump(exclude={"weight"} if each.weight == 1 else None) for each in workload.requests]
    return (requests[0] if len(requests) == 1 else {"requests": requests}) | content


def _exact_size(size: int) -> str:
    units = ((GIB, "GiB"), (10**9, "GB"), (MIB, "MiB"), (10**6, "MB"), (1, "B"))
    return next(f"{size // unit}{name}" for unit, name in units if not size % unit)


# Trials as CSV. A spreadsheet must never take what users or their tools wrote for a formula.

_COLUMNS = (
    *("number", "outcome", "throughput", "objective", "objective_bound", "time_to_first_token"),
    *("time_per_output_token", "predicted_bytes", "peak_bytes", "peak_is_lower_bound", "perplexity_increase"),
    *("output_difference", "compile_seconds", "compile_cached", "quality_seconds", "run_seconds", "host", "reason"),
)
# New columns go after the knobs, so that a sheet that reads columns by position keeps working.
_LATER_COLUMNS = (*(m.name for m in METRICS if m.name not in _COLUMNS), "disturbed", "started_at", "ended_at")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]|\\(?=\\*x[0-9a-f]{2})")
# Where a cell may start: some locales split at semicolons, and take no notice of our quotes.
_FORMULA = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def trials_csv(result: StudyResult) -> str:
    knobs = list(dict.fromkeys(name for trial in result.trials for name in trial.config))
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_cell, [*_COLUMNS, *(f"config.{name}" for name in knobs), *_LATER_COLUMNS]))
    for trial in result.trials:
        fields = trial.as_json()
        first, later = ([fields[key] for key in keys] for keys in (_COLUMNS, _LATER_COLUMNS))
        writer.writerow(map(_cell, [*first, *map(trial.config.get, knobs), *later]))
    return text.getvalue()


def _cell(value: KnobValue) -> str:
    if isinstance(value, str):
        # Control characters are spelt out, not dropped, so that different values stay different.
        return _FORMULA.sub(r"\1'", _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", value))
    return "" if value is None else as_text(value)
