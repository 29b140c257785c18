"""Scores a running server's model through the `prompt_logprobs` of its completions."""

import json
import math
import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

from compile_backends.harness import Report
from tuner.measure.traffic.http import Endpoint

_LARGEST_EXPONENT = 700  # beyond this, a float overflows
_NOT_A_NUMBER = re.compile(rb"Out of range float|\bnan\b", re.IGNORECASE)


def with_perplexity(report: Report, endpoint: Endpoint, windows: Sequence[Sequence[int]], seconds: float) -> Report:
    """The report with the perplexity of these tokens or, if the server cannot give it, with a note that says so."""
    model, deadline, losses = endpoint.model_name(), time.monotonic() + seconds, list[float]()
    for window in windows:
        body = {"model": model, "prompt": window, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 0}
        status, reply = endpoint.fetch("/v1/completions", body, max(deadline - time.monotonic(), 0.01))
        try:
            given = json.loads(reply)["choices"][0]["prompt_logprobs"]
            # The first token has no probability. For each later one, the server lists some tokens by their ids.
            losses += [-float(at[str(token)]["logprob"]) for token, at in zip(window[1:], given[1:], strict=True)]
        except (ValueError, LookupError, TypeError):
            if _NOT_A_NUMBER.search(reply):  # JSON has no NaN, so vLLM answers with an error about it
                return replace(report, perplexity=math.nan)
            answer = "a reply without them" if status == 200 else f"HTTP status {status}" if status else "no answer"
            return unchecked(report, f"a request for prompt_logprobs got {answer}")
    loss = statistics.fmean(losses)
    return replace(report, perplexity=math.inf if loss > _LARGEST_EXPONENT else math.exp(loss))


def unchecked(report: Report, reason: str) -> Report:
    return replace(report, notes=[*report.notes, f"quality went unchecked, because {reason}"])
