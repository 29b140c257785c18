"""The options and helpers that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from tuner.cli.completion import backend_names, device_names, study_names

Name = Annotated[str, typer.Argument(help="The study's name.", show_default=False, autocompletion=study_names)]
FromStudy = Annotated[
    str | None,
    typer.Option("--from", metavar="NAME", help="Start from what this study learned.", autocompletion=study_names),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Storage = Annotated[str | None, typer.Option(metavar="URL", help="Another database; or set TUNER_STORAGE.")]
Model = Annotated[str | None, typer.Option(help="A Hub id, a folder, a GGUF file or a config.json.")]
Device = Annotated[str | None, typer.Option(help="The device to tune for. Default: cpu.", autocompletion=device_names)]
Count = Annotated[int | None, typer.Option(min=1, help="How many of the device to use.")]
Backend = Annotated[
    str | None,
    typer.Option(help="Default: the first of the device's that runs the model.", autocompletion=backend_names),
]
Memory = Annotated[str | None, typer.Option(metavar="SIZE", help="The limit on each device, such as 700MiB.")]
InputTokens = Annotated[int | None, typer.Option(min=1, help="The length of a prompt. Default: 128.")]
OutputTokens = Annotated[int | None, typer.Option(min=1, help="Tokens generated for each prompt. Default: 64.")]
Trace = Annotated[Path | None, typer.Option(metavar="FILE", help="A log of real requests, in place of the lengths.")]
Rate = Annotated[str | None, typer.Option(metavar="N/s", help="The load to serve. Default: a trace's busiest minute.")]
Routing = Annotated[str | None, typer.Option(help="The balancer: random (the default), least_loaded or sticky.")]
TimeToFirstToken = Annotated[str | None, typer.Option(metavar="DURATION", help="The limit, such as 1.5s.")]
TimePerOutputToken = Annotated[str | None, typer.Option(metavar="DURATION", help="The limit, such as 40ms.")]
Attainment = Annotated[
    str | None, typer.Option(metavar="SHARE", help="The requests that must keep both limits. Default: 95%.")
]
Trials = Annotated[int | None, typer.Option(min=1, help="The study's total budget of trials.")]
Time = Annotated[str | None, typer.Option(metavar="DURATION", help="The total budget of time, such as 30m.")]


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def given(**fields: Any) -> dict[str, Any]:
    """Drops the fields that the user did not give."""
    return {name: value for name, value in fields.items() if value not in (None, {})}


def device_section(name: str | None, count: int | None) -> str | dict[str, Any] | None:
    """The `device` of a study file that --device and --count stand for."""
    return given(name=name, count=count) if count else name


def workload_section(
    input_tokens: int | None, output_tokens: int | None, trace: Path | None, rate: str | None, routing: str | None
) -> dict[str, Any]:
    file = trace and str(trace)
    return given(input_tokens=input_tokens, output_tokens=output_tokens, trace=file, rate=rate, routing=routing)


def limits_section(first_token: str | None, per_token: str | None, attainment: str | None) -> dict[str, Any]:
    return given(time_to_first_token=first_token, time_per_output_token=per_token, attainment=attainment)


def absolute(model: str | None) -> str | None:
    """A model on disk, by a path that holds from any folder."""
    return str(Path(model).absolute()) if model and Path(model).exists() else model
