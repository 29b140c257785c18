"""`packages NAME...` prints the versions of the installed packages as JSON, without importing them."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterable
from importlib import metadata


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


if __name__ == "__main__":
    print(json.dumps(installed_versions(sys.argv[1:])))
