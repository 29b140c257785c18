"""Installs tuner as users do, and runs it far from the checkout. Only the dependencies are borrowed."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("tuner", "storage", "compile_backends", "search_spaces")
OFFLINE = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
STUDY = """
name: {name}
model: {model}
workload: {{input_tokens: 8, output_tokens: 4}}
baseline: {{dtype: fp32, weight_layout: panels, tile_rows: 1}}
budget: {{trials: 1}}
confirmation: {{rounds: 0}}
"""


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_of_ours(folder):
    found = (path for package in PACKAGES for path in (folder / package).rglob("*"))
    return {path.relative_to(folder) for path in found if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    """Both forms use one home, even on different workers of pytest-xdist, so that the model is compiled once."""
    folder = tmp_path_factory.getbasetemp()
    return (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "installed-home"


@pytest.fixture
def source(tmp_path):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / "source" / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def wheel(source):
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", source.parent, source)
    return next(source.parent.glob("*.whl"))


def git_url(source):
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "All"]):
        call("git", *settings, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("form", [wheel, git_url])
def test_it_runs_the_main_job(form, source, tiny_llama, shared_home, tmp_path, monkeypatch):
    for name in ["PYTHONPATH", *(name for name in os.environ if name.startswith("GIT_"))]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TUNER_HOME", str(shared_home))
    (folder := tmp_path / "my project").mkdir()
    monkeypatch.chdir(folder)

    venv.create(environment := tmp_path / "environment", symlinks=True)
    site = next(environment.glob("lib/python*/site-packages"))
    # A path in a .pth file comes last, and its own .pth files, which lead to the checkout, are not read.
    (site / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    call(environment / "bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", form(source))
    shutil.rmtree(source)
    assert files_of_ours(site) == files_of_ours(ROOT)

    for package in PACKAGES:
        Path(f"{package}.py").write_text("raise SystemExit('a module of the user was imported')")
    Path("study.yaml").write_text(STUDY.format(name=form.__name__, model=tiny_llama))
    tuner = environment / "bin/tuner"
    assert json.loads(call(tuner, "run", "study.yaml", "--json"))["best"]["throughput"] > 0
    log = call(tuner, "logs", form.__name__, 0)
    assert str(site / "compile_backends") in log
    assert str(ROOT / "compile_backends") not in log


# The name `tuner` on the package index is another project's, so nothing may tell a user to install by it.

FOLDERS = ("tuner", "storage", "compile_backends", "search_spaces", "docs", "examples", "benchmarks")
BY_NAME = re.compile(r"""(?<![\w/.-])tuner\[|\b(?:pipx?|uv|uv tool) (?:install|add) (?:-\S+ )*["'`]?tuner(?![\w/-])""")


@pytest.mark.parametrize("advice", ["pip install 'tuner[postgres]'", "Needs tuner[onnx]", "pip install -U tuner"])
def test_such_advice_is_recognized(advice):
    assert BY_NAME.search(advice)


def test_no_message_or_page_installs_the_project_by_its_name():
    files = [*ROOT.glob("*.md"), *(path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))]
    texts = [path for path in files if path.suffix in ("", ".py", ".md", ".yaml", ".jinja", ".sh") and path.is_file()]
    assert [path for path in texts if BY_NAME.search(path.read_text("utf-8", errors="replace"))] == []
