"""Finds the Cloud AI SDK and its SoCs, and checks QEfficient. As a program, it prints what it finds."""

from __future__ import annotations

import inspect
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

VISIBLE = "QAIC_VISIBLE_DEVICES"
_QUERY_SECONDS = 60
_UNITS = {"KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}


@dataclass(frozen=True)
class Soc:
    qid: int
    fields: dict[str, str]

    def number(self, name: str) -> int | None:
        """The number in a field. Sizes are converted to bytes, since their unit differs between releases."""
        found = re.match(r"(\d+) *([KMG]B)?", self.fields.get(name, ""))
        return int(found[1]) * _UNITS.get(found[2], 1) if found else None

    @property
    def used_bytes(self) -> int | None:
        total, free = self.number("Dram Total"), self.number("Dram Free")
        return None if total is None or free is None else total - free


def parse_socs(text: str) -> list[Soc]:
    socs: list[Soc] = []
    for line in text.splitlines():
        name, colon, value = line.partition(":")
        if heading := re.fullmatch(r"\s*QID (\d+)\s*", line):
            socs.append(Soc(int(heading[1]), {}))
        elif socs and colon:
            socs[-1].fields.setdefault(name.strip(), value.strip())
    return socs


def query_socs() -> list[Soc]:
    command = [str(_compiler().parents[1] / "tools" / "qaic-util"), "-q"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_QUERY_SECONDS, check=False)
    return parse_socs(done.stdout)


def usable_socs(cores: int) -> tuple[list[Soc], str | None]:
    """The usable SoCs, with those of one board next to each other, or why there are none.

    This removes `VISIBLE` from the environment. It is not documented whether the runtime renumbers the visible devices,
    so the runtime is only ever given the driver's ids.
    """
    allowed = re.findall(r"\d+", os.environ.pop(VISIBLE, ""))
    try:
        socs = query_socs()
    except (OSError, subprocess.SubprocessError) as error:
        return [], str(error)
    if not (socs := [soc for soc in socs if not allowed or str(soc.qid) in allowed]):
        return [], "qaic-util lists none" + (f" within {VISIBLE}={','.join(allowed)}" if allowed else "")
    if not (ready := [soc for soc in socs if soc.fields.get("Status") == "Ready"]):
        return [], "none is ready, which may mean only that this user is not in the group qaic"
    if not (large := [soc for soc in ready if (soc.number("Nsp Total") or cores) >= cores]):
        return [], f"those attached have {ready[0].number('Nsp Total')} cores, not {cores}: check the study's device"
    boards = [soc.fields.get("Board serial") for soc in large]
    return sorted(large, key=lambda soc: boards.index(soc.fields.get("Board serial"))), None


def _compiler() -> Path:
    """The compiler's path as the library has it. The library does not search the PATH."""
    from QEfficient.utils.constants import COMPILER

    return Path(COMPILER[0])


def _apps_version() -> str:
    from QEfficient.utils.constants import Constants

    if not os.access(_compiler(), os.X_OK):
        sys.exit(f"there is no compiler at {_compiler()}")
    manifest = ElementTree.parse(Constants.SDK_APPS_XML)
    parts = [(manifest.findtext(f".//{name}") or "").strip() for name in ("base_version", "build_id")]
    return ".".join(filter(None, parts)) or sys.exit(f"{Constants.SDK_APPS_XML} names no version")


def _check_library() -> None:
    """Exits if QEfficient lacks what the workers call. Builds that differ in this have the same version number."""
    from QEfficient import QEFFAutoModelForCausalLM
    from QEfficient.generation import cloud_infer

    has = {
        "layerwise": "layerwise" in inspect.signature(QEFFAutoModelForCausalLM.from_pretrained).parameters,
        "is_retained_state_name": hasattr(cloud_infer, "is_retained_state_name"),
    }
    if lacking := [name for name, is_there in has.items() if not is_there]:
        sys.exit(f"this build of QEfficient lacks {' and '.join(lacking)}, as those for transformers 4 do")


def _library_source() -> str | None:
    """The repository and commit that pip installed QEfficient from, as `URL@COMMIT`. None for a local folder."""
    origin = json.loads(metadata.distribution("QEfficient").read_text("direct_url.json") or "{}")
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{origin['url']}@{commit}" if commit and not origin["url"].startswith("file:") else None


if __name__ == "__main__":
    _check_library()
    version, (found, problem) = _apps_version(), usable_socs(int(sys.argv[1]))
    kind = f"{found[0].number('Nsp Total')} cores, {found[0].fields.get('Dram Total')}" if found else ""
    socs = {"socs": [soc.qid for soc in found], "kind": kind, "problem": problem}
    print(json.dumps({"version": version, "source": _library_source(), **socs}))
