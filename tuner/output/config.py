"""A config alone, for the user's own charts and scripts."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence

import yaml

from search_spaces.errors import InputError
from search_spaces.knobs import Config, Knob, as_text, flag_arguments, is_flag, variables
from search_spaces.privacy.keys import STAND_IN
from storage.records import StudyRecord
from tuner.study.problem import Problem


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
