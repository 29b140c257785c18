"""Writes a trial as a folder that works without tuner."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from compile_backends.base.interface import Folders
from compile_backends.base.outcome import Outcome
from search_spaces.errors import InputError, TunerError
from search_spaces.knobs import Config, variables
from search_spaces.privacy.keys import STAND_IN
from storage.artifact_cache import ArtifactCache, checksums
from storage.home import Home
from tuner.export.documents import Findings, context_of, write_documents
from tuner.export.fleet import autoscaling_of, fleet_warnings, sizing_for
from tuner.measure.full_batches import batch_request
from tuner.output.text import outcome_text, printable
from tuner.study.judged import JudgedTrial
from tuner.study.other_models import changed_models
from tuner.study.preflight import check_unchanged
from tuner.study.problem import Problem, build_steps
from tuner.study.result import StudyResult, best_json
from tuner.study.sharing import key_warnings, without_key_flags
from tuner.workers.work import tasks_for

FORMAT_VERSION = 1


def export(
    result: StudyResult, home: Home, output: Path, number: int | None = None, *, force: bool = False
) -> JudgedTrial:
    """Returns the trial, with its confirmed figures if it has any. `force` replaces only an earlier export."""
    trial, problem = _choose(result, number), Problem.of(result.record)
    loaded = {name: model for name, model in result.record.other_models.items() if name in trial.config.values()}
    changed = [*changed_models(result.record.updated(other_models=loaded))]
    if changed := [*changed, *problem.backend.changed_files(problem.toolchain)]:
        raise InputError(
            f"cannot export {result.record.name}: {', '.join(changed)} changed after the study measured it. "
            "Restore what was measured, or start a new study"
        )
    with staged(output, force=force) as folder, ArtifactCache(home.cache).using(trial.build.artifacts.values()):
        _write(problem, home, result, trial, _artifacts(problem, home, trial), folder)
    return trial


def warnings_about(result: StudyResult, trial: JudgedTrial) -> list[str]:
    """What whoever deploys this trial must know."""
    verdict_on_it = [] if trial.outcome == Outcome.OK else [f"trial {trial.number} is {trial.outcome}: {trial.reason}"]
    warnings = (*verdict_on_it, *result.warnings(trial), *key_warnings(result.record))
    return [printable(warning) for warning in warnings]


def export_json(result: StudyResult, trial: JudgedTrial, output: Path) -> dict[str, Any]:
    found = {"name": result.record.name, "trial": trial.number, "out": str(output.absolute())}
    return found | {"confirmed": result.is_confirmed(trial), "warnings": warnings_about(result, trial)}


def _choose(result: StudyResult, number: int | None) -> JudgedTrial:
    trial = result.best if number is None else result.trial(number)
    if not trial and not any(each.has_run for each in result.trials):
        is_built = any(each.outcome == Outcome.COMPILED for each in result.trials)
        advice = f"; `tuner resume {result.record.name} --no-compile` measures what was compiled" if is_built else ""
        raise TunerError(f"nothing of {result.record.name} has been measured{advice}")
    if not trial:
        raise TunerError(f"no trial of {result.record.name} met the limits; --trial exports one that ran")
    if not result.trials[trial.number].has_run:
        raise InputError(f"trial {trial.number} cannot be exported: {outcome_text(trial, result.record.unit)}")
    return trial


def _artifacts(problem: Problem, home: Home, trial: JudgedTrial) -> Folders:
    """The builds that were measured. They are built again only if they left the cache, or the toolchain changed."""
    tasks = tasks_for(problem, home, trial.config, home.log(problem.record.id, trial.number))
    found = {step: tasks.cache.find(entry) for step, entry in trial.build.artifacts.items()}
    if all(found.values()) and all(change.trials <= trial.number for change in problem.record.changes):
        return {step: folder for step, folder in found.items() if folder}
    check_unchanged(problem)
    built = tasks.build(build_steps(problem, trial.config), {})
    if built.failure:
        raise TunerError(f"trial {trial.number} is no longer cached, and building it failed: {built.failure.evidence}")
    return built.folders


def _without_keys(problem: Problem, config: Config) -> Config:
    """A variable that held a key is left to the environment, so that its stand-in does not become the key."""
    held = {name for name, value in variables(config, problem.backend.knobs()).items() if STAND_IN.search(value or "")}
    return {name: value for name, value in without_key_flags(config).items() if name not in held}


def _other_models(problem: Problem, config: Config) -> dict[str, dict[str, str | None]]:
    """What the config loads besides the study's model or in its place, by the knob that names it."""
    names = {
        knob.name: str(config[knob.name]) for knob in problem.space.knobs if knob.names_model and config[knob.name]
    }
    return {
        knob: {"name": name, "revision": problem.backend.subject.model_named(name).revision}
        for knob, name in names.items()
    }


def _write(
    problem: Problem, home: Home, result: StudyResult, trial: JudgedTrial, folders: Folders, output: Path
) -> None:
    study = problem.record
    deployment = problem.backend.write_deployment(_without_keys(problem, trial.config_as_run), folders, output)
    sizing = sizing_for(problem, home, result, trial)
    autoscaling = autoscaling_of(sizing)
    replicas = sizing.replicas if sizing and sizing.rate and sizing.replicas else problem.replicas(trial.config)
    is_best = result.best and result.best.number == trial.number
    is_confirmed = result.is_confirmed(trial)
    cautions = [*warnings_about(result, trial), *fleet_warnings(sizing)]
    measured = best_json(trial, is_confirmed)
    context = context_of(problem, trial.config, deployment)
    description = {
        "format_version": FORMAT_VERSION,
        "study": study.name,
        "model": study.model and {"name": study.definition.model, "revision": study.model.revision},
        **({"other_models": others} if (others := _other_models(problem, trial.config)) else {}),
        "backend": study.backend,
        "device": problem.device.name,
        "target": study.toolchain.target,
        "replicas": replicas,
        "sizing": sizing and asdict(sizing),
        "autoscaling": autoscaling and asdict(autoscaling),
        "config": trial.config,
        "measurements": {key: value for key, value in measured.items() if key not in ("config", "code_analysis")},
        "code_analysis": measured["code_analysis"],
        "confirmation": result.confirmation_json() if is_best else None,
        "warnings": cautions,
        "context": context and asdict(context),
        "memory_limit_bytes": study.memory_limit,
        "request": asdict(batch_request(problem, trial.config)),
        "versions": {"tuner": metadata.version("tuner"), **study.toolchain.versions},
        **deployment.settings,
        "checksums": checksums(output),
    }
    findings = Findings(trial, is_confirmed, replicas, sizing, autoscaling, cautions, context)
    write_documents(problem, findings, deployment, output)
    (output / "config.json").write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")


# Makes an export's folder appear whole or not at all.


@contextmanager
def staged(output: Path, *, force: bool) -> Iterator[Path]:
    """Gives a folder to fill, which takes the place of `output` if all goes well."""
    try:
        replacing, target = _must_replace(output, force), output.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tuner-", dir=target.parent) as scratch:
            (fresh := Path(scratch) / "export").mkdir()
            yield fresh
            if replacing:
                _swap(fresh, target, Path(scratch) / "earlier")
            else:
                fresh.replace(target)
    except OSError as error:
        raise TunerError(f"cannot write {output}: {error.strerror or error}") from error


def _must_replace(output: Path, force: bool) -> bool:
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return False
    if not _is_export(output):
        raise InputError(f"{output} exists, and is neither an empty folder nor an export; give another")
    if not force:
        raise InputError(f"{output} is not an empty folder: it holds an export, which --force replaces")
    return True


def _is_export(folder: Path) -> bool:
    try:
        description = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(description, dict) and {"format_version", "study", "checksums"} <= description.keys()


def _swap(fresh: Path, target: Path, aside: Path) -> None:
    try:
        target.rename(aside)
        fresh.rename(target)
    finally:
        if not target.exists():
            aside.rename(target)
