"""A study and trials to put into a database, for tests that run nothing."""

from compile_backends.base.interface import Toolchain
from compile_backends.base.outcome import Outcome
from search_spaces.space import Space
from search_spaces.study_file.definition import parse_definition
from storage.records import StudyRecord

SPACE = Space([], {"size": range(1, 9), "--flag": (None, "O3")})
RECORD = StudyRecord(
    id="first",
    name="one",
    owner="ada@lab",
    definition=parse_definition(
        {"limits": {"memory": "1.5GiB", "time_to_first_token": "10us", "perplexity_increase": None}, "device": "h100"}
    ),
    folder="/",
    model=None,
    backend="any",
    toolchain=Toolchain({"compiler": "1"}, "target", ["0"]),
    space={},
    baseline={},
    memory_limit=1,
    quality_windows=[],
)


def add(study, outcome=Outcome.OK, **fields):
    trial = study.add_trial({"size": 3, "--flag": None}, SPACE).updated(outcome=outcome, **fields)
    study.save_trial(trial)
    return trial
