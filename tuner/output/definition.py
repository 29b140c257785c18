"""A stored study as a study file again."""

import re
from typing import Any

import yaml

from search_spaces.units import GIB, MIB
from search_spaces.workload import Workload
from storage.records import StudyRecord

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
