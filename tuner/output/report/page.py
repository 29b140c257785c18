"""Puts the page together. Its policy lets it run only its own scripts, and load nothing."""

import base64
import contextlib
import hashlib
import shlex
from datetime import datetime
from importlib import metadata, resources
from pathlib import Path

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from search_spaces.errors import InputError
from search_spaces.units import format_duration, format_rate
from storage.home import Home
from tuner.output.files import write_whole
from tuner.output.report.charts import charts
from tuner.output.report.failures import causes
from tuner.output.report.knobs import baseline_counts, knob_rows
from tuner.output.report.table import redacted, table_data
from tuner.output.report.verdict import cards, differences, facts, headline, notes, phases, subtitle
from tuner.output.side_by_side import SideBySide
from tuner.output.text import counted
from tuner.study.result import StudyResult


def write_report(result: StudyResult, home: Home, path: Path) -> None:
    _write(path, report_html(result, home))


def write_comparison(studies: SideBySide, path: Path) -> None:
    _write(path, _render("comparison.html.jinja", [], studies=studies))


def _write(path: Path, html: str) -> None:
    """Replaces an earlier report, and no other file."""
    if path.is_file() and not _is_replaceable(path):
        raise InputError(f"{path} exists and is not a report; give another file")
    write_whole(path, html)


def _is_replaceable(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(512)
        return not start or b'<meta name="generator" content="tuner">' in start
    return False


def report_html(result: StudyResult, home: Home) -> str:
    space, drawn = result.space, charts(result)
    scripts = [_asset("trials.js"), *([get_plotlyjs(), _asset("charts.js")] if drawn else [])]
    return _render(
        "page.html.jinja",
        scripts,
        result=result,
        subtitle=subtitle(result),
        headline=headline(result),
        notes=list(notes(result)),
        cards=cards(result),
        differences=differences(result),
        charts=drawn,
        knobs=knob_rows(result, space),
        baseline_counts=baseline_counts(result, space),
        causes=causes(result, home),
        phases=phases(result),
        table=table_data(result, space),
        facts=list(facts(result)),
    )


def _render(template: str, scripts: list[str], **content: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tuner.output.report", "assets"),
        autoescape=True,
        finalize=lambda value: redacted(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"duration": format_duration, "rate": format_rate, "counted": counted, "quoted": shlex.quote}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates.get_template(template).render(
        **content,
        written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z} by tuner {metadata.version('tuner')}",
        style=Markup(_asset("report.css")),
        scripts=[Markup(script) for script in scripts],
        script_hashes=Markup(" ".join(map(_hash_source, scripts)) or "'none'"),
    )


def _asset(name: str) -> str:
    return resources.files("tuner.output.report").joinpath("assets", name).read_text("utf-8")


def _hash_source(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
