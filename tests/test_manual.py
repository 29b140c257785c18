"""The manual against the product: what exists is described, and what is described exists."""

import re
from collections import Counter

import jsonschema
import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from compile_backends.base.outcome import Outcome
from compile_backends.registry import backend_names, find_backend
from docs.generate import PAGES, ROOT, current_text, knobs_by_family
from search_spaces.study_file.definition import StudyDefinition, parse_definition
from tests.support.cli import tuner_in_process
from tests.support.recorded import RecordedStudy
from tuner.cli.app import TASKS, app
from tuner.commands.starter.schema import study_schema
from tuner.study.dry_run import dry_run
from tuner.study.judged import JudgedTrial

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def code(page):
    return [token.content for token in tokens(page) if token.type in ("code_inline", "fence", "code_block")]


def words_in_code(*pages):
    return {word for page in pages for text in code(page) for word in re.findall(r"[\w-]+", text)}


def links(page):
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens(page) if token.attrs]
    local = [target.partition("#") for target in targets if target and "://" not in target]
    return [((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in local]


def anchors(page):
    found = tokens(page)
    headings = [found[n + 1].content for n, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def options_of(command):
    own = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    below = {name for each in getattr(command, "commands", {}).values() for name in options_of(each)}
    return {name for name in own | below if name.startswith("--")}


@pytest.fixture(scope="module")
def commands():
    found = typer.main.get_command(app).commands
    return {name: options_of(command) for name, command in found.items() if not command.hidden}


@pytest.fixture(scope="module")
def schema():
    return study_schema()


@each_page
def test_links_resolve(page):
    assert [(file, at) for file, at in links(page) if not file.exists() or (at and at not in anchors(file))] == []


@each_page
def test_generated_tables_are_current(page):
    assert page.read_text() == current_text(page), "run `make docs`"


def test_the_help_lists_each_command_under_its_task(commands):
    sections = tuner_in_process("--help").stdout.split("\n\n")
    listed = {section.partition(":")[0]: re.findall(r"(?m)^  ([a-z]+)  ", section) for section in sections}
    assert {task: listed[task] for task in TASKS} == TASKS
    assert sorted(name for names in TASKS.values() for name in names) == sorted(commands)


def test_every_page_is_linked():
    assert set(PAGES[1:]) - {file for page in PAGES for file, _ in links(page) if file != page} == set()


def test_every_command_and_option_is_described(commands):
    described = {name for text in code(ROOT / "docs/commands.md") for name in re.findall(r"^tuner ([a-z]+)", text)}
    assert described == commands.keys()
    assert set().union(*commands.values()) - words_in_code(*PAGES) == set()


@each_page
def test_the_commands_on_a_page_exist(page, commands):
    lines = [line.partition(" #")[0] for text in code(page) for line in text.replace("\\\n", " ").splitlines()]
    for name, rest in (call for line in lines for call in re.findall(r"(?:^|[=$|&]\S* )tuner ([a-z]+)([^|&;]*)", line)):
        assert name in commands
        assert (
            set(re.findall(r" \[?(--[a-z-]+)(?![\w=-])", rest.partition(" --set ")[0])) - {"--help"} <= commands[name]
        )


def keys_of(section):
    nested = [kind for field in section.model_fields.values() for kind in _sections_in(field.annotation)]
    return set(section.model_fields).union(*map(keys_of, nested))


def _sections_in(annotation):
    kinds = [annotation, *getattr(annotation, "__args__", ())]
    return [kind for kind in kinds if hasattr(kind, "model_fields")]


def test_the_study_files_keys_are_described():
    page, keys = ROOT / "docs/study-file.md", keys_of(StudyDefinition)
    assert keys - words_in_code(page, ROOT / "docs/traces.md") == set()
    tables = re.findall(r"(?m)^\| Key.*\n(?:\|.*\n)+", page.read_text())
    described = {key for table in tables for key in re.findall(r"(?m)^\| `(\w+)`", table)}
    assert set(StudyDefinition.model_fields) <= described <= keys


@each_page
def test_the_study_files_on_a_page_are_valid(page, schema):
    blocks = [token.content for token in tokens(page) if token.type == "fence" and token.info == "yaml"]
    for content in (each for block in blocks for each in yaml.safe_load_all(block)):
        if isinstance(content, dict) and content.keys() & StudyDefinition.model_fields.keys():
            parse_definition(content)
            jsonschema.validate(content, schema)


@pytest.mark.parametrize("name", backend_names())
def test_a_backends_page_has_its_options_and_knobs(name):
    (page,) = (page for page in PAGES if re.match(rf"# The .*`{name}`", page.read_text()))
    knobs = {knob.name for knob, _ in knobs_by_family(name)}
    assert (keys_of(find_backend(name).Options) | knobs) - words_in_code(page) == set()


def test_the_json_is_described(tmp_path):
    study, trial = RecordedStudy(tmp_path, space={"a": [1, 2]}), JudgedTrial(number=0, config={})
    keys = {*study.result().as_json(), *trial.as_json(), *dry_run(study.record).as_json(), *Outcome}
    assert keys - words_in_code(ROOT / "docs/json.md", ROOT / "docs/failures.md") == set()


def test_each_class_has_a_name_of_its_own():
    packages = ("tuner", "storage", "compile_backends", "search_spaces")
    source = "".join(file.read_text() for package in packages for file in (ROOT / package).rglob("*.py"))
    counts = Counter(re.findall(r"(?m)^class ([A-Z]\w*)", source))
    assert [name for name, count in counts.items() if count > 1] == []
