"""`worker measure|score JOB FILE` is a trial's process. It calls the program as Qualcomm's vLLM plugin does.

The library's own generation is not used: it stops at an end-of-text token, and its rates depend on the batching mode.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compile_backends.runtime import static_batch
from compile_backends.runtime.cards import qaic as sdk
from compile_backends.runtime.frameworks.job import Job

_PADDING_POSITION = -1


class QaicProgram:
    def __init__(self, job: Job, qids: list[int]) -> None:
        from QEfficient.generation.cloud_infer import QAICInferenceSession, is_retained_state_name

        self.batch_size: int = job["batch_size"]
        self.context: int = job["context"]
        self.vocabulary: int = job["vocabulary"]
        self._chunk, self._qids, self._rows = job["chunk"], qids, 0
        session = self._session = QAICInferenceSession(Path(job["module"], "qpc"), device_ids=qids)
        # The KV cache stays on the card.
        session.skip_buffers(list(filter(is_retained_state_name, session.input_names + session.output_names)))

    def prefill(self, prompts: Sequence[Sequence[int]]) -> Iterator[NDArray[Any]]:
        for slot, prompt in enumerate(prompts):
            padding = (0, -len(prompt) % self._chunk)
            tokens = np.pad(prompt, padding).reshape(-1, 1, self._chunk)
            positions = np.pad(np.arange(len(prompt)), padding, constant_values=_PADDING_POSITION).reshape(tokens.shape)
            for chunk in range(len(tokens)):
                logits = self._run(tokens[chunk], positions[chunk], [slot])
            yield logits

    def decode(self, tokens: Sequence[int], positions: Sequence[int]) -> NDArray[Any]:
        return self._run(tokens, positions, range(self.batch_size))

    def _run(self, tokens: Any, positions: Any, slots: Sequence[int]) -> NDArray[Any]:
        if len(slots) != self._rows:  # the output's buffer must have the shape of the graph that is to run
            self._rows = len(slots)
            self._session.set_buffers({"logits": np.zeros((self._rows, 1, self.vocabulary), np.float32)})
        inputs = {"input_ids": tokens, "position_ids": positions, "batch_index": slots}
        outputs = self._session.run({k: np.array(v, np.int64).reshape(self._rows, -1) for k, v in inputs.items()})
        logits: NDArray[Any] = outputs["logits"][:, -1]
        return logits

    def peak_bytes(self) -> int | None:
        """The DRAM in use on the fullest SoC, with the firmware's share. A program reserves all of it at activation."""
        try:
            return max((soc.used_bytes or 0 for soc in sdk.query_socs() if soc.qid in self._qids), default=0) or None
        except (OSError, subprocess.SubprocessError):
            return None


def load(job: Job) -> QaicProgram:
    socs, problem = sdk.usable_socs(job["num_cores"])
    if len(socs := socs[: job["tp_degree"]]) < job["tp_degree"]:
        sys.exit(f"needs {job['tp_degree']} usable SoCs: {problem or f'there are {len(socs)}'}")
    for soc in socs:
        if soc.number("Networks Active"):  # another program would take cores, and its memory would be counted
            sys.exit(f"device {soc.qid} is in use by another process")
    return QaicProgram(job, [soc.qid for soc in socs])


if __name__ == "__main__":
    static_batch.run_worker(load)
