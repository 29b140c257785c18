"""Copies our own code into an export, and adds our server for the backends that have no vendor's server."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from compile_backends.base.deployment import EVERY_ADDRESS, PORT, Container, Counters, Deployment, Server
from compile_backends.harness import write_json
from compile_backends.runtime.serving.access import API_KEY_VARIABLE
from compile_backends.runtime.serving.engine import Capacity
from search_spaces.errors import InputError
from search_spaces.model.files import TEXT_FILES
from search_spaces.model.source import ModelSource, model_context
from search_spaces.shapes.reader import read_shape
from search_spaces.units import MIB

_PACKAGE = Path(__file__).parents[1]
_SERVER_PACKAGES = (
    "starlette",
    "pydantic",
    "uvicorn",
    "h11",
    "jinja2",
    "tokenizers",
    "numpy",
    "prometheus_client",
    "llguidance",
)
_SERVER_BYTES, _TOKENIZER_BYTES_PER_TOKEN = 54 * MIB, 420  # measured: see benchmarks/serving/strain.py
_GRAMMAR_BYTES, _GRAMMAR_BYTES_PER_TOKEN = 26 * MIB, 200  # the processes for tools and JSON, measured likewise
_USUAL_CONTEXT, _BYTES_PER_FURTHER_TOKEN = 8192, 3072  # the figures above have room for requests of that context
_COUNTERS = Counters("tuner_preemptions_total", "tuner_cached_prompt_tokens_total", "tuner_prompt_tokens_total")
_RUN = '''"""Runs what was tuned: see README.md."""

import os
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
sys.path.insert(0, str(FOLDER))
# As if the interpreter's environment were active.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])

from {module} import main

main({arguments})
'''
_USAGE = f"""```sh
python -m venv .venv && .venv/bin/pip install -r requirements.txt
.venv/bin/python run.py generate "The capital of France is" --max-tokens 16
.venv/bin/python run.py bench
.venv/bin/python run.py serve --port {PORT}
```

`generate` is greedy, and stops early at the model's end-of-text token. `bench` times full batches with the code that
the study ran. `serve` answers OpenAI's clients at `http://127.0.0.1:{PORT}/v1`; `serve --help` has its options.

```sh
curl http://127.0.0.1:{PORT}/v1/completions -H 'Content-Type: application/json' -d '{{"prompt": "Once upon a time"}}'
```"""
SERVE_COMMAND = ("python3", "run.py", "serve", "--host", EVERY_ADDRESS, "--port", str(PORT))


def copy_code(output: Path, *sources: str | Path) -> None:
    """Copies the harness and these files and folders of `compile_backends`, keeping their import names."""
    paths = [_PACKAGE / source for source in sources]
    files = [file for path in paths for file in (path.glob("*.py") if path.is_dir() else [path])]
    for name in (file.relative_to(_PACKAGE) for file in (_PACKAGE / "harness.py", *files)):
        (output / _PACKAGE.name / name).parent.mkdir(parents=True, exist_ok=True)
        for needed in (name, *(package / "__init__.py" for package in name.parents)):
            shutil.copyfile(_PACKAGE / needed, output / _PACKAGE.name / needed)


def write_run_script(output: Path, module: str, *arguments: str) -> None:
    """Writes a `run.py` that calls the module's `main` with the export's folder and these arguments."""
    (output / "run.py").write_text(_RUN.format(module=module, arguments=", ".join(["FOLDER", *map(repr, arguments)])))


@dataclass(frozen=True)
class ServedModel:
    """Everything that our server runs. An export and a served trial are both written from it, so they cannot differ."""

    model: ModelSource
    engine_module: str  # has the `load` function that `serving.engine` describes
    code: Sequence[str | Path]  # the engine's own code, as `copy_code` takes it
    artifacts: Mapping[str, Path]  # the files to serve, by their paths inside the export
    capacity: Capacity
    settings: Mapping[str, Any]  # merged into config.json; its `variables` are set before the engine is loaded
    is_planned: bool = False  # the study has left the server just `server_bytes`, which it must keep to

    def export(
        self, output: Path, versions: Mapping[str, str], container: Container, caveats: Sequence[str] = ()
    ) -> Deployment:
        """`versions` are those of the engine's packages, and win over the server's own."""
        settings = self._write(output, shutil.copyfile)
        pinned = {name: metadata.version(name) for name in _SERVER_PACKAGES}
        pinned |= {name.lower(): version for name, version in versions.items()}
        requirements = [f"{name}=={version}" for name, version in sorted(pinned.items())]
        container = replace(
            container, api_key_variable=API_KEY_VARIABLE, checks_key=True, has_bounded_memory=self.is_planned
        )
        return Deployment(requirements, _USAGE, settings, container, caveats)

    def for_trial(self, python: str, port: int, scratch: Path) -> Server:
        """Writes an export that links to the artifacts and has no checksums, so that it starts quickly."""
        settings = self._write(scratch, lambda source, link: link.symlink_to(source.absolute()))
        write_json(scratch / "config.json", {"model": {"name": self.model.location}, "checksums": {}, **settings})
        return Server(
            [python, scratch / "run.py", "serve", "--port", str(port)],
            {**settings.get("variables", {}), API_KEY_VARIABLE: None},
            folder=scratch,
            vocabulary=settings["serving"]["vocabulary"],
            counters=_COUNTERS,
        )

    def _write(self, output: Path, place: Callable[[Path, Path], object]) -> dict[str, Any]:
        """Puts the code, the tokenizer and the artifacts into `output`, and returns the settings for config.json."""
        checkpoint = self.model.folder()
        text_files = {name: checkpoint / name for name in TEXT_FILES if name in self.model.files}
        for name, source in {**text_files, **self.artifacts}.items():
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            place(source, output / name)
        copy_code(output, "runtime/serving", *self.code)
        write_run_script(output, "compile_backends.runtime.serving.cli", self.engine_module)
        serving = asdict(self.capacity) | {
            "max_positions": model_context(self.model) or self.capacity.max_context,
            "vocabulary": _vocabulary(self.model.config),
            "stop_tokens": _stop_tokens(self.model, output),
        }
        if self.is_planned:
            serving["planned_context"] = max(_USUAL_CONTEXT, self.capacity.max_context)
        return {**self.settings, "serving": serving}


def server_bytes(vocabulary: int, context: int = 0) -> int:
    """Returns the host memory that `run.py serve` takes beyond a process with only numpy and the engine."""
    long_requests = max(0, context - _USUAL_CONTEXT) * _BYTES_PER_FURTHER_TOKEN
    grammars = _GRAMMAR_BYTES + vocabulary * _GRAMMAR_BYTES_PER_TOKEN
    return _SERVER_BYTES + vocabulary * _TOKENIZER_BYTES_PER_TOKEN + grammars + long_requests


def _vocabulary(config: Mapping[str, Any]) -> int:
    try:
        return read_shape(config).vocabulary
    except InputError:
        return int((config.get("text_config") or config)["vocab_size"])


def _stop_tokens(model: ModelSource, output: Path) -> list[int]:
    file = output / "generation_config.json"
    stops = (json.loads(file.read_bytes()) if file.exists() else {}).get("eos_token_id")
    stops = model.config.get("eos_token_id") if stops is None else stops
    return [stops] if isinstance(stops, int) else list(stops or ())
