"""Opens an export, or says what is damaged. `python integrity.py FOLDER` checks each file's SHA-256."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

_BLOCK_BYTES = 1 << 20


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        sys.exit(f"cannot start: config.json is damaged: {error}")
    if not isinstance(config, dict) or not isinstance(config.get("checksums"), dict):
        sys.exit("cannot start: config.json is damaged: it has no checksums")
    return config


def check_files(folder: Path) -> None:
    """Exits if a file is damaged. Another process hashes them, so that `bench` does not count hashlib's memory."""
    if subprocess.run([sys.executable, "-I", __file__, folder], check=False).returncode:
        sys.exit(1)


def _damage(path: Path, expected: str) -> str | None:
    import hashlib

    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    return None if digest.hexdigest() == expected else "is damaged (its SHA-256 is not the one in config.json)"


def _main(folder: Path) -> None:
    checksums = read_config(folder)["checksums"]
    if found := [f"{name} {why}" for name, digest in checksums.items() if (why := _damage(folder / name, digest))]:
        advice = "Copy or export it again. If you changed a file on purpose, remove its entry from `checksums`."
        more = f", and {len(found) - 1} more" if found[1:] else ""
        sys.exit(f"cannot start: {found[0]}{more}. {advice}")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
