"""`reference score JOB FILE` computes the unquantized model's perplexity in fp32 on the host."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import parametrize

from compile_backends.harness import write_json
from compile_backends.runtime.frameworks.job import Job, run_task
from compile_backends.runtime.frameworks.likelihood import perplexity
from compile_backends.runtime.frameworks.older_config import readable_checkpoint
from compile_backends.runtime.frameworks.pretrained import load_pretrained


class _Widened(torch.nn.Module):  # type: ignore[misc]
    def forward(self, weight: Any) -> Any:
        return weight.float()


def score(job: Job, file: Path) -> None:
    """Each weight is cast to fp32 only while it is used, so the host needs no more RAM than the checkpoint's size."""
    with readable_checkpoint(Path(job["checkpoint"])) as checkpoint:
        model = load_pretrained(checkpoint, "auto")
    for module in list(model.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, _Widened(), unsafe=True)
    with torch.no_grad():
        found = perplexity(lambda window: model(torch.tensor([window]), use_cache=False).logits[0], job["windows"])
    write_json(file, found)


if __name__ == "__main__":
    run_task(score=score)
