"""How long a request an export's server takes, beside what the model could take."""

from dataclasses import dataclass

from compile_backends.base.deployment import Deployment
from compile_backends.base.export_files import model_context
from tuner.study.problem import Problem


@dataclass(frozen=True)
class Context:
    served_tokens: int
    model_tokens: int


def context_of(problem: Problem, deployment: Deployment) -> Context | None:
    """None if the backend or the model does not say."""
    if not (deployment.context and problem.record.model):
        return None
    positions = model_context(problem.record.model.config)
    return Context(min(deployment.context, positions), positions) if positions else None
