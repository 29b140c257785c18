"""The files of an export that people read and edit. They have no checksums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2

from compile_backends.base.deployment import EVERY_ADDRESS, PORT, Container, Deployment
from compile_backends.base.key_guard import KeyGuard
from compile_backends.devices.visibility import DEVICE_ACCESS
from search_spaces.devices import instances
from search_spaces.knobs import Config
from search_spaces.metrics import LATENCIES
from tuner.export.container import Shipment, device_resources, host_memory
from tuner.export.fleet import ROUTES, Autoscaling, annotations
from tuner.fleet.cost import Sizing
from tuner.output.sizing import describe_sizing
from tuner.output.text import outcome_text, settings
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem


@dataclass(frozen=True)
class Context:
    served_tokens: int
    model_tokens: int


def context_of(problem: Problem, config: Config, deployment: Deployment) -> Context | None:
    """None if the backend or the model does not say."""
    if not (deployment.context and (longest := problem.backend.longest_context(config))):
        return None
    return Context(min(deployment.context, longest), longest)


@dataclass(frozen=True)
class Findings:
    """What the study found out about the exported trial."""

    trial: JudgedTrial
    is_confirmed: bool
    replicas: int
    sizing: Sizing | None
    autoscaling: Autoscaling | None
    warnings: Sequence[str]
    context: Context | None


def write_documents(problem: Problem, findings: Findings, deployment: Deployment, output: Path) -> None:
    study, trial = problem.record, findings.trial
    # Pin the versions that were measured, even if this environment has moved on since.
    measured = {name: f"{name}=={version}" for name, version in study.toolchain.versions.items()}
    requirements = [measured.get(line.partition("==")[0], line) for line in deployment.requirements]
    shipment = _shipment(problem, findings, deployment.container, output) if deployment.container else None
    facts = {
        "study": study,
        "trial": trial,
        "findings": findings,
        "latencies": [f"{m.title.lower()} {m.format(at)}" for m in LATENCIES if (at := m.of(trial)) is not None],
        "verdict": outcome_text(trial, study.unit),
        "config": settings(trial.config),
        "sizing_lines": list(describe_sizing(findings.sizing)) if findings.sizing else [],
        "routes": ROUTES,
        "deployment": deployment,
        "shipment": shipment,
        "device": problem.device,
        "access": DEVICE_ACCESS.get(problem.device.family),
        "port": PORT,
    }
    files = {
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
        "README.md": _render("README.md", facts),
    }
    if shipment:
        files["Dockerfile"] = _render("Dockerfile", facts)
        files[".dockerignore"] = ".venv\n**/__pycache__\n"
        files["kubernetes.yaml"] = shipment.manifest()
    for name, text in files.items():
        (output / name).write_text(text, encoding="utf-8")


def _render(name: str, facts: dict[str, object]) -> str:
    loader = jinja2.PackageLoader("tuner.export")
    templates = jinja2.Environment(
        loader=loader, keep_trailing_newline=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return templates.get_template(f"{name}.jinja").render(facts)


def _shipment(problem: Problem, findings: Findings, container: Container, output: Path) -> Shipment:
    trial, access = findings.trial, DEVICE_ACCESS.get(problem.device.family)
    resources = container.resources or device_resources(problem.device, problem.devices_for(trial.config))
    memory = host_memory(problem, trial, container, output)
    if container.health_path and not container.checks_key:
        guard = KeyGuard(container.api_key_variable).install(output, EVERY_ADDRESS)
        container = replace(container, command=[*guard, *container.command])
    takes_several = any(count > 1 for count in resources.values())
    scheduler = access.scheduler if access and takes_several and not _fills_its_node(problem, trial) else None
    name, notes = problem.record.name, annotations(findings.sizing)
    return Shipment(container, name, trial.number, findings.replicas, resources, memory, scheduler, notes)


def _fills_its_node(problem: Problem, trial: JudgedTrial) -> bool:
    """Whether one replica takes all of a node's devices. That is known only if the study names a cloud instance."""
    instance = instances().get(problem.definition.device.name.strip().lower())
    return instance == (problem.device.name, problem.devices_for(trial.config))
