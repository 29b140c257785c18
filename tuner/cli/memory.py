"""`estimate`, `plan` and `devices`: the commands that need no hardware."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from search_spaces.errors import InputError
from tuner.cli import options
from tuner.cli.completion import device_names
from tuner.cli.options import given, print_json

commands = typer.Typer()


@commands.command()
def estimate(
    model: Annotated[str, typer.Option(help="A Hub id, a folder, a GGUF file or a config.json.", show_default=False)],
    device: options.Device = None,
    count: options.Count = None,
    backend: options.Backend = None,
    backend_version: Annotated[
        str | None, typer.Option(help="The release of vLLM to plan for, such as 0.19.0. Default: the newest known.")
    ] = None,
    memory: options.Memory = None,
    input_tokens: options.InputTokens = None,
    output_tokens: options.OutputTokens = None,
    concurrency: Annotated[
        int | None,
        typer.Option(min=1, help="Also predict the speed for this many clients in a closed loop."),
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KNOB=VALUE", help="Such as dtype=mx6; may be repeated.")
    ] = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Predict whether a config fits in memory, and how fast it is. Needs no device, weights or toolchain."""
    from search_spaces.model.source import find_model
    from search_spaces.study_file.definition import parse_definition

    pairs = _pairs("--set", "KNOB=VALUE, such as batch_size=4", settings)
    knobs = {name: None if value in ("null", "~") else value for name, value in pairs.items()}
    workload = given(input_tokens=input_tokens, output_tokens=output_tokens)
    section = options.device_section(device, count)
    if backend_version and not backend:
        raise InputError("--backend-version needs the backend that it is a release of, such as --backend vllm")
    engine = given(name=backend, version=backend_version)
    content = given(model=model, device=section, backend=engine, limits=given(memory=memory), workload=workload)
    definition = parse_definition(content)
    with ThreadPoolExecutor(1) as pool:  # reads the config while our imports run; each takes a second
        found = pool.submit(find_model, model, Path.cwd(), config_only=True)
        from tuner.planning.estimation import estimate_config
        from tuner.study.learning import stored_calibration
        from tuner.study.problem import planner_type

        planner_type(definition)
    result = estimate_config(definition, knobs, lambda planner: stored_calibration(planner, storage), found.result())
    if concurrency:
        result = result.with_speed(concurrency)
    if json:
        print_json(result.as_json())
    else:
        from tuner.output.memory import estimation_text
        from tuner.output.text import make_console

        make_console().print(estimation_text(result))


def _pairs(option: str, form: str, settings: list[str] | None) -> dict[str, str]:
    """Reads a repeated option whose values are NAME=VALUE."""
    pairs: dict[str, str] = {}
    for setting in settings or ():
        name, equals, value = (part.strip() for part in setting.partition("="))
        if not name or not equals:
            raise InputError(f"{option} takes {form}, not {setting!r}")
        if name in pairs:
            raise InputError(f"{option} {name}: is given twice")
        pairs[name] = value
    return pairs


@commands.command()
def plan(
    study_file: Annotated[Path | None, typer.Argument(help="A study file; options override it.")] = None,
    model: options.Model = None,
    input_tokens: options.InputTokens = None,
    output_tokens: options.OutputTokens = None,
    trace: options.Trace = None,
    rate: options.Rate = None,
    routing: options.Routing = None,
    time_to_first_token: options.TimeToFirstToken = None,
    time_per_output_token: options.TimePerOutputToken = None,
    attainment: options.Attainment = None,
    device: Annotated[
        list[str] | None,
        typer.Option(help="A device or an instance; may be repeated. Default: all.", autocompletion=device_names),
    ] = None,
    price: Annotated[
        list[str] | None, typer.Option(metavar="DEVICE=PRICE", help="Such as h100=2.50/h; may be repeated.")
    ] = None,
    backend: options.Backend = None,
    json: options.Json = False,
) -> None:
    """Predict which hardware serves a load most cheaply. Needs no device, weights or toolchain."""
    from search_spaces.model.source import find_model

    if study_file:  # its paths start at its own folder
        model, trace = options.absolute(model), trace and trace.absolute()
    overrides = given(
        model=model,
        backend=given(name=backend),
        workload=options.workload_section(input_tokens, output_tokens, trace, rate, routing),
        limits=options.limits_section(time_to_first_token, time_per_output_token, attainment),
    )
    prices = _pairs("--price", "DEVICE=PRICE, such as h100=2.50/h", price)
    with ThreadPoolExecutor(1) as pool:
        if model:  # transformers completes its config while our imports run, and the result is cached
            pool.submit(find_model, model, Path.cwd(), config_only=True)
        from tuner.output.plan import next_step, plan_text
        from tuner.output.text import make_console
        from tuner.planning.plan import make_plan
    result = make_plan(study_file, overrides, device or [], prices)
    if json:
        print_json(result.as_json())
    else:
        make_console().print(plan_text(result))
        print(next_step(result))


@commands.command()
def devices(json: options.Json = False) -> None:
    """List the devices in the catalog."""
    from search_spaces.devices import catalog, instances
    from tuner.output.memory import catalog_text
    from tuner.output.text import make_console

    if json:
        aliases = {name: {"name": device, "count": count} for name, (device, count) in instances().items()}
        print_json({"devices": [asdict(device) for device in catalog()], "instances": aliases})
    else:
        make_console().print(catalog_text(catalog(), instances()))
