"""Plays scripted studies through a git revision and through the working tree, and prints what differs.

Exits with 0 if nothing does, with 1 if something does, and with 2 if either side could not be played.
"""

import argparse
import difflib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.replay.scripts import SCRIPTS

ROOT = Path(__file__).parents[2]
PACKAGES = ("tuner", "storage", "compile_backends", "search_spaces")


def check_out(revision, folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", revision, *PACKAGES])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def play(tree, names, out):
    """Plays the working tree's scripts with the product in `tree`, and writes a folder of texts for each in `out`."""
    variables = {
        "PATH": os.defpath,
        "PYTHONPATH": os.pathsep.join(map(str, [tree, ROOT])),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "COLUMNS": "200",
    }
    subprocess.run([sys.executable, "-P", "-m", "benchmarks.replay.player", out, *names], env=variables, check=True)
    return {str(file.relative_to(out)): file.read_text() for file in out.glob("*/*")}


def differences(before, after):
    """Yields a unified diff of each text that has changed."""
    for name in sorted(before.keys() | after.keys()):
        old = before.get(name, "").splitlines()
        new = after.get(name, "").splitlines()
        if old != new:
            yield "\n".join(difflib.unified_diff(old, new, f"before/{name}", f"after/{name}", lineterm=""))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=list(SCRIPTS), metavar="SCRIPT")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the texts of both sides")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists")
    with tempfile.TemporaryDirectory() as scratch:
        out = (options.keep or Path(scratch)).absolute()
        try:
            before = play(check_out(options.revision, Path(scratch, "tree")), options.only, out / "before")
            after = play(ROOT, options.only, out / "after")
        except subprocess.CalledProcessError as error:
            parser.exit(2, f"{error}\n")
    changed = list(differences(before, after))
    print(*changed, f"{len(changed)} of {len(before.keys() | after.keys())} texts differ.", sep="\n\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
