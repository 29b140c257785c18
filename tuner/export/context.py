"""How long a request an export's server takes, beside what the model could take."""

from dataclasses import dataclass

from compile_backends.base.deployment import Deployment
from search_spaces.knobs import Config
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
