"""Converts a study of format 1, which releases 0.1.0 and 0.2.0 wrote. No other code knows that format.

It had one flat record for each trial, which held its latest figures and its verdict. Results that an update had taken
out of use were `shelved` in it, and the study held records of the same kind for confirmation and for checks of drift.
Each of them becomes a measurement here.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from compile_backends.base import user_files
from compile_backends.base.outcome import Blame, Failure, Outcome
from compile_backends.harness import Report
from search_spaces.devices import DeviceSection, find_device
from storage.records import FORMAT_VERSION, StudyRecord
from storage.trial_rows import UNFINISHED
from storage.trials import Build, Measurement, Outdated, Purpose, Refusal, Run, Scores, Trial, Verdict

Stored = dict[str, Any]
_NO_FAILURES = ("ok", "screened", "over_limit", "cut_short", "compiled", "running")
_REPORTED = {each.name for each in fields(Report)} - {"compile_seconds"}
_DERIVED = ("objective", "objective_bound", "perplexity_increase", "output_difference")
_SPEC_FLAG = "--iree-codegen-tuning-spec-path"


def migrate(study: Stored, records: list[Stored]) -> tuple[StudyRecord, list[Trial]]:
    """Takes the stored JSON of a study and of its trials, and changes it in place."""
    _complete_for_backend(study, records)
    study["updates"] = [update | {"earlier_terms": {}, "excluded": {}} for update in study.get("updates", [])]
    trials = [_trial(number, record, study) for number, record in enumerate(records)]

    def add(number: int, record: Stored, purpose: Purpose) -> tuple[int, int]:
        trial, measurement = trials[number], _measurement(record, study, purpose=purpose)
        if record["number"] != number:
            changes = {name: value for name, value in record["config"].items() if trial.config.get(name) != value}
            measurement = measurement.updated(changes=changes)
        trials[number] = trial.with_measurement(measurement)
        return number, len(trial.measurements)

    for record in study.pop("drift_checks", []):
        add(record["number"], record, Purpose.DRIFT)
    if confirmation := study["confirmation"]:
        baseline = study.get("baseline_trial", 0)
        confirmation["runs"] = [
            add(baseline if run["trial"] is None else run["trial"], run["result"], Purpose(run["stage"]))
            for run in confirmation["runs"]
        ]
    marks = {"format_version": FORMAT_VERSION, "may_quote_prompts": True, "keeps_last_verdicts": True}
    return StudyRecord.model_validate(study | marks), trials


def is_old_entry(entry: Stored) -> bool:
    """Of a dead driver's journal."""
    return "format_version" not in entry


def journalled_trials(entry: Stored, study: StudyRecord, trials: Sequence[Trial]) -> Iterator[Trial]:
    """The trial with the result that an old entry has for it. A confirmation is not taken over, but run again."""
    if "trial" in entry and (trial := trials[entry["number"]]).last_verdict.outcome in UNFINISHED:
        record = json.loads(entry["trial"])
        yield trial.with_measurement(_measurement(record, study.model_dump(mode="json"), _compile_seconds(trial)))


def _trial(number: int, record: Stored, study: Stored) -> Trial:
    trial, updates = Trial(number=number, config=record["config"]), study["updates"]
    for index, reading in enumerate(reversed(record.get("shelved", []))):  # each update shelved at most one
        terms = reading["terms"]
        measurement = _measurement(reading["trial"], study, _compile_seconds(trial), replicas=terms["replicas"])
        trial = trial.with_measurement(measurement.updated(updates=index))
        updates[index]["earlier_terms"][number] = terms
    if record.get("set_aside") == "excluded":
        updates[-1]["excluded"][number] = record["reason"]
    outdated: Outdated = None
    if trial.measurements and record["outcome"] != "running" and record["run_seconds"] is None:
        # What is left of a shelved result has no times of its own.
        outdated = None if record["started_at"] else "speed" if record["peak_bytes"] else "run"
    if _is_a_measurement(record, is_left_over=bool(outdated)):
        measurement = _measurement(record, study, _compile_seconds(trial))
        is_in_use = not record.get("set_aside")
        trial = trial.with_measurement(measurement if is_in_use else measurement.updated(updates=len(updates) - 1))
    verdict = Verdict(
        **{field: record[field] for field in ("outcome", "reason", "constraints", "set_aside") if field in record},
        measurement=len(trial.measurements) - 1 if trial.measurements else None,
        outdated=outdated,
        figures={name: record[name] for name in _DERIVED if record[name] is not None},
    )
    return trial.updated(last_verdict=verdict)


def _is_a_measurement(record: Stored, *, is_left_over: bool) -> bool:
    """False for a record that only repeats a shelved result, or whose config nothing was ever done with."""
    if record.get("set_aside"):
        return not record["shelved"] and bool(record["started_at"])
    if record["outcome"] == "running":
        return bool(record["artifacts"])
    return not is_left_over


def _measurement(
    record: Stored,
    study: Stored,
    compiled_before: float = 0,
    purpose: Purpose = Purpose.SEARCH,
    replicas: int | None = None,
) -> Measurement:
    """A trial's time to compile had included `compiled_before`, that of its earlier attempts."""
    outcome, reason, seconds = record["outcome"], record["reason"] or "", record["compile_seconds"]
    twin = re.fullmatch(r"it built the same binary as trial (\d+)", reason)
    is_refused = outcome == "screened" and not twin
    build = Build(
        **{
            field: record[field]
            for field in ("artifacts", "failed_artifact", "binary", "code_analysis")
            if field in record
        },
        seconds=None if seconds is None else seconds - compiled_before,
        cached=record["compile_cached"],
    )
    no_number = re.match(r"its perplexity is (nan|-?inf)", reason)
    perplexity = float(no_number[1]) if no_number else None
    return Measurement(
        purpose=Purpose.COMPILE if outcome == "compiled" else purpose,
        updates=len(study["updates"]),
        started_at=record.get("started_at"),
        ended_at=record.get("ended_at"),
        predicted_bytes=record["predicted_bytes"],
        refusal=Refusal(reason=reason, constraints=record["constraints"]) if is_refused else None,
        build=build,
        twin=int(twin[1]) if twin else None,
        scores=_scores(record, perplexity),
        run=_run(record, replicas or _replicas(record, study), perplexity),
        failure=None if outcome in _NO_FAILURES else _failure(record),
    )


def _scores(record: Stored, no_number: float | None) -> Scores | None:
    if record["quality_seconds"] is None:
        return None
    increase = no_number if no_number and record["run_seconds"] is None else record["perplexity_increase"]
    figures = {} if increase is None else {"perplexity_increase": increase}
    return Scores(seconds=record["quality_seconds"], figures=figures)


def _run(record: Stored, replicas: int, no_number: float | None) -> Run | None:
    if record["run_seconds"] is None:
        return None
    reported = {name: record[name] for name in _REPORTED if record.get(name) is not None}
    reported["perplexity"] = no_number or record["perplexity"]
    reported["throughput_bound"] = record["objective_bound"] and record["objective_bound"] / replicas
    return Run(
        **{field: record.get(field) for field in ("host", "devices", "interference", "drift")},
        report=Report(**reported),
        seconds=record["run_seconds"],
        replicas=replicas,
        is_interfered=record.get("disturbed", False) and not record["drift"],
        retries=record.get("repeats", 0),
    )


def _replicas(record: Stored, study: Stored) -> int:
    if record["throughput"]:
        return round(float(record["objective"] / record["throughput"]))
    device = find_device(DeviceSection.model_validate(study["definition"]["device"]))
    return 1 if device.is_cpu else max(1, device.count // (record.get("devices") or 1))


def _failure(record: Stored) -> Failure:
    reason = record["reason"] or ""
    blame = Blame.WORKER if reason.startswith("its worker was lost") else None
    return Failure(Outcome(record["outcome"]), reason, record["advice"] or "", blame=blame)


def _compile_seconds(trial: Trial) -> float:
    return sum(each.build.seconds or 0 for each in trial.measurements if each.is_of_search)


def _complete_for_backend(study: Stored, records: list[Stored]) -> None:
    """Adds what today's backends expect a study to have recorded."""
    study["definition"]["backend"]["name"] = study["backend"]
    shelved = [reading["trial"] for record in records for reading in record.get("shelved", [])]
    repeats = [run["result"] for run in (study["confirmation"] or {}).get("runs", [])]
    records = [*records, *shelved, *repeats]
    if study["backend"] == "iree":
        _record_tuning_specs(study, records)
        if "use_streams" in study["baseline"] and "context_bucket" not in study["baseline"]:
            _retire_gpu_modules(study, records)
    elif study["backend"] == "iree-module":
        _record_parameter_digests(study)
    elif study["backend"] == "vllm":
        for config in (record["config"] for record in records if record["throughput"]):
            # vLLM was given no more sequences than a step has tokens, whatever the config said.
            config["batch_size"] = min(config["batch_size"], config["max_num_batched_tokens"])


def _record_tuning_specs(study: Stored, records: list[Stored]) -> None:
    given = [study["space"], study["space"].get("flags") or {}, study["baseline"], *(r["config"] for r in records)]
    for values in (each.get(_SPEC_FLAG) for each in given):
        for name in filter(None, values if isinstance(values, list) else [values]):
            file = user_files.path_of(Path(study["folder"]), name)
            study["toolchain"]["versions"].setdefault(name, user_files.digest(file) if file.exists() else "missing")


def _retire_gpu_modules(study: Stored, records: list[Stored]) -> None:
    """Today's runtime cannot call the GPU modules of 0.1.0, and today's modules are not the ones that were measured."""
    for config in (study["baseline"], *(record["config"] for record in records)):
        config["context_bucket"] = 256
    for record in records:
        record["artifacts"] = {step: f"{step}-retired" for step in record["artifacts"]}
    if any(record["throughput"] for record in records):
        study["toolchain"]["versions"]["tuner's code for GPUs"] = "0.1.0"


def _record_parameter_digests(study: Stored) -> None:
    """Only a parameter file's size was recorded. A file of another size goes on counting as changed."""
    versions = study["toolchain"]["versions"]
    for name, version in versions.items():
        file = Path(study["folder"], name)
        if re.fullmatch(r"\d+ bytes", version) and file.is_file() and version == f"{file.stat().st_size} bytes":
            versions[name] = user_files.digest(file)
