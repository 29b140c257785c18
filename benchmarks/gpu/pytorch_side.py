"""What the benchmark asks of PyTorch. Each function runs in a process of its own, which then frees the device."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.gpu.scales import Scale
from compile_backends import harness
from search_spaces.errors import InputError

_ROUNDS, _CALLS = 5, 10


def ceilings(device: str, scale: Scale) -> tuple[float, float]:
    """The bytes a second that a copy reads and writes, and the operations a second of a large product in fp16."""
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(f"PyTorch {torch.__version__} sees no GPU: install its CUDA or ROCm build")

    def seconds(call: Callable[[], Any]) -> float:
        started = time.perf_counter()
        for _ in range(_CALLS):
            result = call()
        result.view(-1)[0].item()  # waits for the device
        return (time.perf_counter() - started) / _CALLS

    source, copy = torch.randint(256, (2, scale.copied_bytes), dtype=torch.uint8, device=device)
    a, b, c = torch.randn(3, scale.matrix_size, scale.matrix_size, dtype=torch.float16, device=device)
    copying = min(seconds(lambda: copy.copy_(source)) for _ in range(_ROUNDS))
    multiplying = min(seconds(lambda: torch.mm(a, b.T, out=c)) for _ in range(_ROUNDS))
    return 2 * scale.copied_bytes / copying, 2 * scale.matrix_size**3 / multiplying


def logits(device: str, checkpoint: Path, sequences: Sequence[Sequence[int]], count: int) -> NDArray[np.float32]:
    """The logits after each of the last `count` tokens of each sequence."""
    import torch

    model = _load(device, checkpoint)
    found = [model(torch.tensor([tokens], device=device), logits_to_keep=count).logits[0] for tokens in sequences]
    return np.array(torch.stack(found).float().cpu().numpy())


def measure(device: str, checkpoint: Path, request: harness.Request) -> harness.Report:
    """Times a static cache and a compiled decode step as a trial is timed. Every batch has one shape."""
    import torch
    from transformers import StaticCache

    model, (batch, *_) = _load(device, checkpoint), request.batches
    cache = StaticCache(config=model.config, max_cache_len=sum(batch[0]))

    def step(tokens: Any) -> Any:
        return model(tokens, cache=cache, use_cache=True, logits_to_keep=1).logits.argmax(-1)

    decode = torch.compile(step, mode="reduce-overhead", fullgraph=True)

    def generate(prompts: Sequence[Sequence[int]], lengths: Sequence[int]) -> Iterator[range]:
        cache.reset()
        tokens = torch.tensor(prompts, device=device)
        for number in range(lengths[0]):
            tokens = (decode if number else step)(tokens).clone()  # the device's graph reuses its output
            yield range(len(tokens.tolist()))

    for _ in range(2):  # the first run compiles, and the second records the device's graph
        list(generate([[0] * given for given, _ in batch], [wanted for _, wanted in batch]))
    return harness.measure(request, generate, model.config.vocab_size, lambda: None)


def _load(device: str, checkpoint: Path) -> Any:
    import torch
    from transformers import AutoModelForCausalLM, logging

    torch.set_grad_enabled(False)
    logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float16).to(device).eval()
