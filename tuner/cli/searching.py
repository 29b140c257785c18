"""`run` and `resume`."""

from __future__ import annotations

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from search_spaces.errors import InputError
from tuner.cli import options
from tuner.cli.options import given, print_json

if TYPE_CHECKING:
    from storage.records import StudyRecord
    from tuner.search.driver import Driver

Detach = Annotated[bool, typer.Option("--detach", help="Run in the background.")]
RayAddress = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", help="A Ray cluster to work on. `auto` finds a running one, and `local` uses none."
    ),
]

commands = typer.Typer()


@commands.command()
def run(
    study_file: Annotated[Path | None, typer.Argument(help="A study file; options override it.")] = None,
    model: options.Model = None,
    device: options.Device = None,
    count: options.Count = None,
    backend: options.Backend = None,
    memory: options.Memory = None,
    input_tokens: options.InputTokens = None,
    output_tokens: options.OutputTokens = None,
    trace: options.Trace = None,
    rate: options.Rate = None,
    routing: options.Routing = None,
    time_to_first_token: options.TimeToFirstToken = None,
    time_per_output_token: options.TimePerOutputToken = None,
    attainment: options.Attainment = None,
    trials: options.Trials = None,
    time: options.Time = None,
    name: Annotated[str | None, typer.Option(help="Default: from the model and the device.")] = None,
    from_study: options.FromStudy = None,
    compile_only: Annotated[bool, typer.Option("--compile-only", help="Build only: needs no device.")] = False,
    no_screen: Annotated[bool, typer.Option("--no-screen", help="Also try what is predicted not to fit.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the configs to try, and predict time and cost.")
    ] = False,
    detach: Detach = False,
    ray_address: RayAddress = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Start a study."""
    from tuner.search.launch import defined, starting

    if not study_file and not model:
        raise InputError("give a study file, or --model")
    overrides = given(
        name=name,
        model=options.absolute(model),
        device=options.device_section(device, count),
        backend=given(name=backend),
        limits=given(memory=memory) | options.limits_section(time_to_first_token, time_per_output_token, attainment),
        workload=options.workload_section(input_tokens, output_tokens, trace and trace.absolute(), rate, routing),
        budget=given(trials=trials, time=time),
    )
    if dry_run:
        record = defined(
            study_file,
            overrides,
            storage=storage,
            ray_address=ray_address,
            screening=not no_screen,
            from_study=from_study,
        )
        return show_dry_run(record.updated(compile_only=compile_only), as_json=json, storage=storage)
    _stop_on_termination()
    with starting(
        study_file,
        overrides,
        storage=storage,
        ray_address=ray_address,
        compile_only=compile_only,
        screening=not no_screen,
        from_study=from_study,
    ) as driver:
        return _detach(driver, storage, as_json=json) if detach else _drive(driver, as_json=json)


@commands.command()
def resume(
    name: options.Name,
    update: Annotated[
        Path | None,
        typer.Option(metavar="STUDY.yaml", help="Go on under this file's limits, rules, space, price and budget."),
    ] = None,
    trials: options.Trials = None,
    time: options.Time = None,
    no_compile: Annotated[bool, typer.Option("--no-compile", help="Measure only what is already built.")] = False,
    model: Annotated[str | None, typer.Option(help="Where the study's model is now, if it has moved.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Go on with another model, device or compiler.")] = False,
    detach: Detach = False,
    ray_address: RayAddress = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Continue a stored study. Its study file is needed only to change it."""
    from tuner.output.text import printable
    from tuner.search.launch import resuming

    _stop_on_termination()
    budget = given(trials=trials, time=time)
    with resuming(
        name,
        budget,
        storage=storage,
        ray_address=ray_address,
        model=model,
        may_compile=not no_compile,
        force=force,
        update=update,
    ) as driver:
        for note in driver.notes:
            print(f"update: {printable(note)}", file=sys.stderr)
        return _detach(driver, storage, as_json=json) if detach else _drive(driver, as_json=json)


def show_dry_run(record: StudyRecord, *, as_json: bool, storage: str | None = None) -> None:
    from tuner.output.dry_run import dry_run_text
    from tuner.planning.advice import advice_for
    from tuner.search.forecast import expected_cost, expected_seconds
    from tuner.study.dry_run import dry_run
    from tuner.study.problem import Problem

    found, problem = dry_run(record, storage), Problem.of(record)
    seconds = expected_seconds(problem, found.count("left")) if found.passed["left"] else None
    cost, advice = expected_cost(problem, seconds), advice_for(found)
    if as_json:
        print_json(found.as_json() | {"expected_seconds": seconds, "expected_cost": cost, "advice": advice})
    else:
        print(dry_run_text(found, advice, seconds, cost))
    if not found.passed["left"]:
        sys.exit(1)


def _stop_on_termination() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a spot machine's SIGTERM acts like Ctrl-C


def _detach(driver: Driver, storage: str | None, *, as_json: bool) -> None:
    from storage.home import DRIVER_LOG
    from tuner.commands.administration import detach
    from tuner.study.result import StudyResult

    name, log = driver.study.record.name, driver.home.log(driver.study.record.id, DRIVER_LOG)
    process = detach(driver.study, log, storage=storage, may_compile=driver.may_compile)
    if as_json:
        print_json(StudyResult.of(driver.study).as_json() | {"pid": process})
    else:
        print(f"{name} runs as process {process}, and logs to {log}")
        print(f"See it with `tuner show {name}`, and end it with `tuner stop {name}`.")


def _drive(driver: Driver, *, as_json: bool) -> None:
    from tuner.output.progress import ProgressDisplay
    from tuner.output.summary import summary, trials_table
    from tuner.output.text import make_console
    from tuner.study.result import StudyResult
    from tuner.study.sharing import Sharing

    try:
        with ProgressDisplay(StudyResult.of(driver.study), Sharing(driver.study.record)) as display:
            driver.drive(display)
    finally:
        result = StudyResult.of(driver.study)
        if as_json:
            print_json(result.as_json())
        elif result.state != "running":
            if result.record.compile_only:
                make_console().print(trials_table(result), "")
            print(summary(result))
    sys.exit(0 if result.succeeded else 1)
