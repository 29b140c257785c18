"""Runs OpenVINO GenAI or CTranslate2 in their own environment, so it imports nothing of the tuner.

It reads a JSON object a line. The first names the engine and its settings, and each further one a method to call.
"""

import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

_LISTED = 10
_CACHE_GB = 1


class Engine:
    def generate(self, prompts: Sequence[Sequence[int]], length: int) -> list[list[int]]:
        """Greedily, and past the end of the text."""
        raise NotImplementedError

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        raise NotImplementedError

    def seconds(self, batches: Sequence[Sequence[Sequence[int]]], length: int) -> float:
        started = time.perf_counter()
        for prompts in batches:
            assert [len(reply) for reply in self.generate(prompts, length)] == [length] * len(prompts)
        return time.perf_counter() - started

    def predictions(self, tokens: Sequence[int], first: int) -> list[dict[str, Any]]:
        """For each token from `first` on: its log-probability, and the likeliest tokens in its place."""
        found = []
        for row, token in zip(self.logits(tokens[:-1])[first - 1 :], tokens[first:], strict=True):
            shifted = row.astype(np.float32) - row.max()
            logs = shifted - np.log(np.exp(shifted).sum())
            best = sorted(np.argpartition(logs, -_LISTED)[-_LISTED:], key=lambda each: -logs[each])
            found.append({"own": float(logs[token]), "likeliest": [(str(each), float(logs[each])) for each in best]})
        return found


class OpenVino(Engine):
    def __init__(self, model: str, properties: dict, guessed: int = 0, draft: str | None = None) -> None:
        import openvino
        import openvino_genai

        self._openvino, self._genai = openvino, openvino_genai
        self._model, self._properties = model, properties
        self._guessed, self._draft = guessed, draft
        self._pipeline = self._request = None

    def _load_pipeline(self) -> Any:
        scheduler = self._genai.SchedulerConfig()
        scheduler.cache_size = _CACHE_GB
        scheduler.max_num_batched_tokens = 1024
        properties = dict(self._properties)
        if self._draft:
            properties["draft_model"] = self._genai.draft_model(self._draft, "CPU", **self._properties)
        elif self._guessed:
            properties["prompt_lookup"] = True
        return self._genai.ContinuousBatchingPipeline(self._model, scheduler, "CPU", properties)

    def generate(self, prompts: Sequence[Sequence[int]], length: int) -> list[list[int]]:
        self._pipeline = self._pipeline or self._load_pipeline()
        config = self._genai.GenerationConfig(max_new_tokens=length, ignore_eos=True)
        if self._guessed:
            config.num_assistant_tokens = self._guessed
            config.max_ngram_size = 0 if self._draft else 3
        tensors = [self._openvino.Tensor(np.array([prompt], np.int64)) for prompt in prompts]
        return [result.m_generation_ids[0] for result in self._pipeline.generate(tensors, [config] * len(prompts))]

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        """The pipeline gives no logits, so the same file runs by itself."""
        if not self._request:
            compiled = self._openvino.Core().compile_model(f"{self._model}/openvino_model.xml", "CPU", self._properties)
            self._request = compiled.create_infer_request()
        self._request.reset_state()
        ids = np.array([tokens], np.int64)
        positions = np.arange(len(tokens))[None]
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}
        return self._request.infer(inputs | {"beam_idx": np.zeros(1, np.int32)})["logits"][0]


class CTranslate2(Engine):
    def __init__(self, model: str, threads: int) -> None:
        import ctranslate2

        self._generator = ctranslate2.Generator(model, compute_type="int8", intra_threads=threads)
        self._words = json.loads(Path(model, "vocabulary.json").read_text())

    def generate(self, prompts: Sequence[Sequence[int]], length: int) -> list[list[int]]:
        words = [[self._words[token] for token in prompt] for prompt in prompts]
        results = self._generator.generate_batch(words, max_length=length, end_token=[], include_prompt_in_result=False)
        return [result.sequences_ids[0] for result in results]

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        return np.array(self._generator.forward_batch([list(tokens)]))[0]


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the engines print too
    settings = json.loads(input())
    engine = {"OpenVINO": OpenVino, "CTranslate2": CTranslate2}[settings.pop("engine")](**settings)
    for request in map(json.loads, sys.stdin):
        print(json.dumps(getattr(engine, request["method"])(*request["arguments"])), file=replies, flush=True)


if __name__ == "__main__":
    main()
