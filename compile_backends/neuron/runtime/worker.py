"""`worker measure|score JOB FILE` is a trial's process. It calls the model as the library's vLLM plugin does."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from compile_backends.runtime import static_batch
from compile_backends.runtime.cards import neuron as cores
from compile_backends.runtime.cards.neuron import find_programs
from compile_backends.runtime.frameworks.job import Job

CHECKPOINT = "checkpoint"  # where the library looks for weights, which it shards as it loads them
_GREEDY = [1.0, 1.0, 1.0]  # top-k, top-p, temperature
_PADDING_POSITION = 1  # the position that the library gives to padding


class NeuronProgram:
    def __init__(self, model: Any, vocabulary: int, held: Sequence[cores.Core]) -> None:
        self._model, self._held = model, held
        self.vocabulary = vocabulary
        self.batch_size: int = model.neuron_config.batch_size
        self.context: int = model.neuron_config.sequence_length

    def prefill(self, prompts: Sequence[Sequence[int]]) -> Iterator[NDArray[Any]]:
        together = self._model.neuron_config.ctx_batch_size
        for first in range(0, len(prompts), together):
            group = prompts[first : first + together]
            width = max(2, *map(len, group))  # a single token would go to the decode graph
            tokens = [[*prompt, *[0] * (width - len(prompt))] for prompt in group]
            positions = [[*range(len(prompt)), *[_PADDING_POSITION] * (width - len(prompt))] for prompt in group]
            yield self._forward(tokens, positions, first)

    def decode(self, tokens: Sequence[int], positions: Sequence[int]) -> NDArray[Any]:
        return self._forward([[token] for token in tokens], [[position] for position in positions], 0)

    def _forward(self, tokens: list[list[int]], positions: list[list[int]], first_slot: int) -> NDArray[Any]:
        import torch

        output: NDArray[Any] = self._model.forward(
            input_ids=torch.tensor(tokens, dtype=torch.int32),
            position_ids=torch.tensor(positions, dtype=torch.int32),
            seq_ids=torch.tensor(range(first_slot, first_slot + len(tokens)), dtype=torch.int32),
            sampling_params=torch.tensor([_GREEDY] * len(tokens), dtype=torch.float32),
        ).numpy()
        return output.reshape(-1) if self._model.neuron_config.on_device_sampling else output[:, -1, : self.vocabulary]

    def peak_bytes(self) -> int | None:
        """The memory held now, DMA rings included. The driver's own peak may come from an earlier process."""
        from optimum.neuron.utils.neuron_device_memory import get_neuron_device_memory

        try:
            chips = get_neuron_device_memory().devices
        except (RuntimeError, OSError):
            return None
        return max(_bytes_on(core, chips.get(f"neuron{core.chip}", {})) for core in self._held) or None


def _bytes_on(core: cores.Core, counters: dict[str, Any]) -> int:
    """The memory in use on one core. On trn2, a logical core is two of the cores that the driver counts."""
    each = max(1, len(counters) // core.on_chip)
    names = [f"neuron_core{core.place * each + part}" for part in range(each)]
    return sum(counters[name].total_memory() for name in names if name in counters)


def load(job: Job) -> NeuronProgram:
    find_programs()
    held = cores.visible_cores()[: job["tp_degree"]]
    if len(held) < job["tp_degree"]:
        sys.exit(f"The model requires at least {job['tp_degree']} neighbouring cores, and there are {len(held)}")
    os.environ[cores.VISIBLE] = cores.as_range([core.number for core in held])
    os.environ.pop("NEURON_RT_NUM_CORES", None)
    from optimum.neuron import NeuronModelForCausalLM

    with tempfile.TemporaryDirectory() as folder:
        links = {file.name: file for file in Path(job["module"]).iterdir()} | {CHECKPOINT: Path(job["checkpoint"])}
        for name, target in links.items():
            Path(folder, name).symlink_to(target.absolute())
        return NeuronProgram(NeuronModelForCausalLM.from_pretrained(folder), job["vocabulary"], held)


if __name__ == "__main__":
    static_batch.run_worker(load)
