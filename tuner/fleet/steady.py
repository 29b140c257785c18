"""What a replica sustains under equal requests, by arithmetic. It is rougher than the simulation, and far quicker."""

import math
from dataclasses import dataclass

from tuner.fleet.replica import Replica

_GROWTH = 1.2  # from one batch size that is tried to the next
_MEAN_OF_LIMIT = 0.7  # prompts stall some replies more than others, so the mean step must stay well within the limit
_SPARE_SLOTS = 0.25  # the power of the share of the slots that may be used


@dataclass(frozen=True)
class MeanRequest:
    input_tokens: float
    output_tokens: float
    reused_share: float = 0  # of its prompt, what the prefix cache has

    @property
    def computed_tokens(self) -> float:
        return max(1, self.input_tokens * (1 - self.reused_share))


def steady_rate(replica: Replica, request: MeanRequest, time_per_output_token: float | None = None) -> float:
    """Requests a second, at the largest batch whose steps keep that limit.

    Slots beyond that batch count against it, since a burst fills them. If not even a lone request keeps the limit, the
    rate falls with the square of the miss, so that near misses rank first.
    """
    tokens = request.input_tokens + request.output_tokens
    batch = min(replica.slots, (replica.pool_tokens or math.inf) / tokens)
    if replica.prompt_chunk and not replica.prompts_in_parallel:  # a step admits only so much of new prompts
        batch = min(batch, replica.prompt_chunk * request.output_tokens / request.computed_tokens)
    full, limit = batch, _MEAN_OF_LIMIT * (time_per_output_token or math.inf)
    while (seconds := _step_seconds(replica, request, batch)) > limit and batch > 1:
        batch = max(batch / _GROWTH, 1)
    return (
        batch / (request.output_tokens * seconds) * min(limit / seconds, 1) ** 2 * math.pow(batch / full, _SPARE_SLOTS)
    )


def _step_seconds(replica: Replica, request: MeanRequest, batch: float) -> float:
    """Each step decodes the batch, and computes its share of the prompts that replace the finished requests."""
    prompts = batch / request.output_tokens
    context = batch * (request.input_tokens + request.output_tokens / 2)
    pairs = request.input_tokens**2 * (1 - request.reused_share**2) / 2
    step = replica.step
    return step.seconds(batch, context, prompts * request.computed_tokens, prompts * pairs) + prompts * step.prompt
