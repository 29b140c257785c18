"""Our engine and its peers behind one interface, and the settings that are worth trying for each."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.direct import Direct
from benchmarks.jobs import Job, Queue, load_batcher
from benchmarks.speed import peer_worker
from benchmarks.speed.peer_worker import Engine
from compile_backends.iree.runtime.engine import Generation
from search_spaces.machine import Machine, usable_cores
from search_spaces.model.source import find_model

_WITHOUT_NETWORK = ["unshare", "--map-root-user", "--net"]  # OpenVINO's tools send telemetry
_FOUR_BITS = ["--weight-format", "int4", "--group-size", "32"]
_OPENVINO_WEIGHTS = {
    "int8": ["--weight-format", "int8"],
    "a third in int4": [*_FOUR_BITS, "--ratio", "0.33"],
    "int4": [*_FOUR_BITS, "--ratio", "1"],
}
# Where a CPU has bf16, OpenVINO computes in that unless it is told otherwise.
_OPENVINO_ARITHMETIC = {
    "default arithmetic": {},
    **{
        f"integer groups of {size}": {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": size}
        for size in (64, 128, 256)
    },
}
_OPENVINO_GUESSES = (2, 4, 6)
_OUR_GUESSES = 5


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    weights: str  # if the first variant with these fails the gate, the others are not tried
    start: Callable[[], Engine]
    speculating: Sequence["Variant"] = ()  # these give the same replies


class Ours(Engine):
    """The engine of an export's server, without HTTP."""

    def __init__(self, model: str, knobs: Mapping[str, Any], batch: int, context: int) -> None:
        knobs = {"batch_size": batch, "prefill_chunk": 512, "prefix_caching": False, "block_seq_stride": 16, **knobs}
        workload = {"input_tokens": context - 1, "output_tokens": 1, "rate": "1/s"}
        direct = Direct.of(knobs, model=model, workload=workload)
        with tempfile.TemporaryDirectory() as folder:
            self._batcher = load_batcher(direct.write_server(Path(folder)))

    def generate(self, prompts: Sequence[Sequence[int]], length: int) -> list[list[int]]:
        self._batcher.run(Queue(jobs := [Job(prompt, length) for prompt in prompts]))
        return [job.tokens for job in jobs]

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        engine, generation = self._batcher.generator, Generation(list(tokens))
        hidden = engine.prefill_padded([generation], [len(tokens)])
        engine.release(generation)
        return engine.model.to_host(engine.model.call("logits", hidden)).copy()


def panels() -> dict[str, Any]:
    return {"weight_layout": "panels", **({"panel_width": 32} if Machine.here().has_avx512 else {})}


def our_variants(model: str, draft: str, batch: int, context: int) -> Iterator[Variant]:
    guessing = {"ngram": {}, "draft": {"draft_model": draft}}
    for dtype, block in (("int8", 64), ("int8", 128), ("int5", 64)):
        name = f"{dtype}, blocks of {block}"
        knobs = {**panels(), "dtype": dtype, "kv_dtype": "int8", "activations": "int8", "activation_block": block}
        speculating = []
        for kind, named in guessing.items():
            more = {"speculation": kind, "num_speculative_tokens": _OUR_GUESSES, **named}
            speculating.append(Variant(f"{name}, {kind}", dtype, partial(Ours, model, knobs | more, batch, context)))
        yield Variant(name, dtype, partial(Ours, model, knobs, batch, context), speculating)


class _Peer(Engine):
    """Its process ends when this object is dropped, which closes its input."""

    def __init__(self, programs: Path, **settings: Any) -> None:
        command = [*_WITHOUT_NETWORK, programs / "python", "-P", peer_worker.__file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(json.dumps(settings), file=self._process.stdin, flush=True)

    def __del__(self) -> None:
        self._process.communicate()

    def _call(self, method: str, *arguments: Any) -> Any:
        print(json.dumps({"method": method, "arguments": arguments}), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit("a peer has failed"))

    def seconds(self, batches: Sequence[Sequence[Sequence[int]]], length: int) -> float:
        return self._call("seconds", batches, length)

    def predictions(self, tokens: Sequence[int], first: int) -> list[dict[str, Any]]:
        return self._call("predictions", tokens, first)


@dataclass(frozen=True)
class Peers:
    programs: Path  # the `bin` folder of their environment
    converted: Path  # keeps their models from one run to the next

    def _convert(self, model: str, name: str, command: Callable[[Path, Path], list[Any]]) -> str:
        folder = self.converted / f"{Path(model).name}, {name}"
        if not folder.exists():
            unfinished = folder.with_name(f"{folder.name}, unfinished")
            program, *arguments = command(find_model(model, Path()).folder(), unfinished)
            subprocess.run([*_WITHOUT_NETWORK, self.programs / program, *arguments], check=True, stdout=sys.stderr)
            unfinished.rename(folder)
        return str(folder)

    def for_openvino(self, model: str, weights: str) -> str:
        export = ["optimum-cli", "export", "openvino", "--task", "text-generation-with-past"]
        options = _OPENVINO_WEIGHTS[weights]
        return self._convert(model, f"OpenVINO {weights}", lambda source, to: [*export, *options, "-m", source, to])

    def for_ctranslate2(self, model: str) -> str:
        convert = ["ct2-transformers-converter", "--force", "--quantization", "int8"]
        return self._convert(model, "CTranslate2", lambda source, to: [*convert, "--model", source, "--output_dir", to])

    def openvino(self, model: str, draft: str) -> Iterator[Variant]:
        drafts = {"ngram": None, "draft": self.for_openvino(draft, "int8")}
        for weights in _OPENVINO_WEIGHTS:
            folder = self.for_openvino(model, weights)
            for arithmetic, properties in _OPENVINO_ARITHMETIC.items():
                name = f"{weights}, {arithmetic}"
                start = partial(_Peer, self.programs, engine="OpenVINO", model=folder, properties=properties)
                speculating = [
                    Variant(f"{name}, {kind} of {count}", weights, partial(start, guessed=count, draft=small))
                    for kind, small in drafts.items()
                    for count in _OPENVINO_GUESSES
                ]
                yield Variant(name, weights, start, speculating)

    def ctranslate2(self, model: str) -> Iterator[Variant]:
        """On a CPU it has no 4-bit format, and no speculation."""
        settings = {"engine": "CTranslate2", "model": self.for_ctranslate2(model), "threads": usable_cores()}
        yield Variant("int8", "int8", partial(_Peer, self.programs, **settings))
