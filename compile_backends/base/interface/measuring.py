"""How a built config is measured: with full batches, through its server, and for quality."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compile_backends.base.command import Command
from compile_backends.base.deployment import Server
from compile_backends.base.interface.building import BuildStep, Folders
from compile_backends.harness import REPORT_FILE, Report
from search_spaces.knobs import Config

PERPLEXITY_FILE = "perplexity.json"


class RunningBatches:
    """Measures a config with full batches, in a process that ends by itself."""

    def run_command(self, config: Config, folders: Folders, request: Path) -> Command | None:
        """The command that measures the config as the harness's `request` file says. None if the backend only serves.

        The file's folder is scratch space.
        """
        return None

    def read_report(self, request: Path, output: str) -> Report:
        """Raises ValueError or OSError if a run that ended well left no report."""
        return Report(**json.loads(request.with_name(REPORT_FILE).read_text()))


class Serving:
    """Starts a server, which the tuner loads with traffic."""

    def server(self, config: Config, folders: Folders, port: int, scratch: Path) -> Server | None:
        """The server that this config's export runs, on 127.0.0.1:`port`. None if the backend has none.

        `scratch` is an empty folder that lasts as long as the server.
        """
        return None

    def read_server_log(self, config: Config, report: Report, output: str) -> Report:
        """The report of a served run, with the figures that the server printed."""
        return report


class Scoring:
    """Measures what a config costs in quality."""

    def reference_step(self, windows: Sequence[Sequence[int]]) -> BuildStep | None:
        """A step named "reference", which writes the unquantized model's perplexity to `PERPLEXITY_FILE`."""
        return None

    def score_step(self, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep | None:
        """A step named "score", which writes the built config's perplexity there."""
        return None

    def served_quality_key(self, config: Config) -> Mapping[str, Any] | None:
        """All that decides the config's perplexity, if its server is to be scored. Equal keys are scored once."""
        return None
