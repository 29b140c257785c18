"""Our engine against OpenVINO GenAI and CTranslate2, each at its fastest settings that pass the default quality gate.

    python -m benchmarks.speed.races PEERS/bin CONVERTED [RACE ...]

PEERS is an environment with torch, openvino-genai, optimum-intel, nncf and ctranslate2, and without torchvision.
CONVERTED is a folder for their models. The peers run without a network, in a namespace of their own.

Each variant that passes the gate runs once. A side's best two then try speculation, if the race allows it. The best
two of each side take turns, and a ratio is the median over the turns. Times include the prompts, which no side caches.
"""

import argparse
import heapq
import json
import random
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.speed.contenders import Peers, Variant, our_variants
from benchmarks.speed.gate import CONTEXT, Gate
from benchmarks.speed.peer_worker import Engine
from search_spaces.machine import processor_name, usable_cores
from search_spaces.model.source import find_model
from tuner.traces.tokens import TokenCounter

SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "1.7B"))
_VOCABULARY = 49152
_FINALISTS = 2  # of each side, since one reading may misjudge a variant
_CHATS = (  # each has a longer answer than the race takes
    "Why do leaves change colour in autumn? Explain it in detail.",
    "Write a Python class for a bank account, with deposits, withdrawals and a statement.",
    "Write a letter to my landlord about a radiator that has been broken for three weeks.",
    "Give me a plan for three days in Lisbon with two small children.",
)


@dataclass(frozen=True)
class Race:
    model: str
    batches: Sequence[Sequence[Sequence[int]]]
    length: int  # of each reply
    may_speculate: bool = False

    def speed(self, engine: Engine) -> float:
        """Tokens a second."""
        return sum(map(len, self.batches)) * self.length / engine.seconds(self.batches, self.length)


def full_batch(model: str, batch: int, prompt: int, length: int) -> Race:
    generator = random.Random(0)
    return Race(model, [[generator.choices(range(_VOCABULARY), k=prompt) for _ in range(batch)]], length)


def chats(model: str) -> Race:
    counter = TokenCounter(find_model(model, Path()))
    bodies = (json.dumps({"messages": [{"role": "user", "content": text}]}) for text in _CHATS)
    return Race(model, [[counter.prompt_ids(body)] for body in bodies], 64, may_speculate=True)


RACES = {
    "batch": lambda: full_batch(LARGE, 16, 64, 32),
    "chat": lambda: chats(LARGE),
    "small": lambda: full_batch(SMALL, 32, 128, 64),
}


def _finalists(side: str, variants: Iterable[Variant], race: Race, gate: Gate) -> list[Variant]:
    first_passed: dict[str, bool] = {}
    speeds = {}
    for variant in variants:
        if first_passed.get(variant.weights, True):
            grade = gate.grade(variant.start())
            print(f"  {side} {variant.name}: {grade}", flush=True)
            first_passed.setdefault(variant.weights, grade.passes)
            speeds |= {variant: _heat(side, variant, race)} if grade.passes else {}
    if race.may_speculate:
        speeds |= {each: _heat(side, each, race) for best in _fastest(speeds) for each in best.speculating}
    return _fastest(speeds)


def _fastest(speeds: Mapping[Variant, float]) -> list[Variant]:
    return heapq.nlargest(_FINALISTS, speeds, key=speeds.__getitem__)


def _warmed(variant: Variant, race: Race) -> Engine:
    engine = variant.start()
    engine.seconds(race.batches[:1], 8)
    return engine


def _heat(side: str, variant: Variant, race: Race) -> float:
    speed = replace(race, batches=race.batches[:2]).speed(_warmed(variant, race))
    print(f"  {side} {variant.name}: {speed:.1f} tokens/s", flush=True)
    return speed


def run(race: Race, peers: Peers, turns: int) -> None:
    gate = Gate(race.model, max(len(prompt) for batch in race.batches for prompt in batch), race.length)
    sides = {
        "ours": our_variants(race.model, SMALL, len(race.batches[0]), CONTEXT),
        "OpenVINO": peers.openvino(race.model, SMALL),
        "CTranslate2": peers.ctranslate2(race.model),
    }
    finalists = [(side, each) for side, tried in sides.items() for each in _finalists(side, tried, race, gate)]
    engines = {f"{side} {variant.name}": _warmed(variant, race) for side, variant in finalists}
    speeds: dict[str, list[float]] = {name: [] for name in engines}
    for turn in range(turns):
        for name in reversed(engines) if turn % 2 else engines:
            speeds[name].append(race.speed(engines[name]))
    our_best = max((own for name, own in speeds.items() if name.startswith("ours")), key=statistics.median)
    for name, own in speeds.items():
        ratios = [ours / theirs for ours, theirs in zip(our_best, own, strict=True)]
        against = f"{statistics.median(ratios):.2f} times that ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"=> {name}: {statistics.median(own):.1f} tokens/s; our best is {against}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", type=Path)
    parser.add_argument("converted", type=Path)
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    options.converted.mkdir(exist_ok=True)
    peers = Peers(options.programs.absolute(), options.converted.absolute())
    print(f"{processor_name()}, {usable_cores()} cores")
    for name in options.races:
        print(name, flush=True)
        run(RACES[name](), peers, options.turns)


if __name__ == "__main__":
    main()
