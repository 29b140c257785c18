"""The traces, servers and limits of the benchmark. Each case is made from its seed."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from benchmarks.sizing.truth import Engine, Row, Threads

BLOCK = 512  # tokens, as in Mooncake's traces
_SECONDS = 600
_MOST_RATE = 14

Lengths = Callable[[], tuple[int, int]]


@dataclass(frozen=True)
class Case:
    kind: str
    rows: list[Row]
    server: Threads | Engine
    first_token: float
    each_token: float | None = None
    attainment: float = 0.95
    routing: str = "random"
    is_timed: bool = True  # otherwise the product gets no times, and one replica gets the capacity that it names


def lognormal(draw: random.Random, prompt: int, reply: int, spread: float = 0.6, most: int = 4000) -> Lengths:
    def one(median: int, sigma: float) -> int:
        return max(2, min(most, round(draw.lognormvariate(math.log(median), sigma))))

    return lambda: (one(prompt, min(spread, 0.9)), one(reply, spread))


def poisson(draw: random.Random, rate: float, start: float, end: float, lengths: Lengths) -> list[Row]:
    times = itertools.accumulate(iter(lambda: draw.expovariate(rate), None))
    return [Row(start + time, *lengths()) for time in itertools.takewhile(lambda time: time < end - start, times)]


def chats(draw: random.Random, rate: float, turns: int) -> list[Row]:
    """Each prompt has the system prompt and the whole conversation so far."""
    rows = []
    for chat, opening in enumerate(poisson(draw, rate / turns, 0, _SECONDS, lambda: (0, 0)), 1):
        time, history = opening.time, BLOCK
        for _ in range(turns):
            question, reply = lognormal(draw, 300, 100, most=900)()
            history += question
            blocks = tuple((chat * 100 + block if block else 0, BLOCK) for block in range(history // BLOCK))
            rows.append(Row(time, history, reply, blocks, chat))
            history += reply
            time += 2 + draw.expovariate(1 / 15)
    return rows


def _engine(draw: random.Random) -> Engine:
    weights = draw.uniform(0.02, 0.04)
    arithmetic = weights / draw.uniform(80, 250)
    return Engine(
        slots=draw.choice((8, 16, 32, 64)),
        weights=weights,
        cached_token=weights / draw.uniform(40_000, 120_000),
        arithmetic=arithmetic,
        attention=arithmetic / draw.uniform(4000, 16_000),
        host=draw.uniform(2e-5, 2e-4),
        pool=draw.choice((60_000, 150_000, 400_000)),
        chunk=draw.choice((256, 512, 2048, None)),
        preempts=draw.random() < 0.7,
        caches=draw.random() < 0.5,
    )


def _bursts(draw: random.Random, rate: float) -> list[Row]:
    lengths = lognormal(draw, 500, 100)
    rows = poisson(draw, rate / 2, 0, _SECONDS, lengths)
    for _ in range(draw.randint(1, 4)):
        start = draw.uniform(0, _SECONDS - 30)
        rows += poisson(draw, rate * draw.uniform(1, 3), start, start + draw.uniform(3, 20), lengths)
    return rows


def _shift(draw: random.Random, rate: float) -> list[Row]:
    turn = draw.uniform(200, 450)
    later = draw.choice(((2500, 80), (300, 350)))
    before = poisson(draw, rate, 0, turn, lognormal(draw, 300, 100))
    return before + poisson(draw, 0.8 * rate, turn, _SECONDS, lognormal(draw, *later, most=6000))


_TRACES: dict[str, Callable[[random.Random, float], list[Row]]] = {
    "bursts": _bursts,
    "heavy tails": lambda draw, rate: poisson(draw, rate, 0, _SECONDS, lognormal(draw, 400, 50, draw.uniform(1, 1.5))),
    "shifts": _shift,
    "conversations": lambda draw, rate: chats(draw, rate, draw.randint(3, 8)),
    "a filling pool": lambda draw, rate: poisson(draw, rate, 0, _SECONDS, lognormal(draw, 900, 250)),
}


def drawn(seed: int) -> Case:
    draw = random.Random(f"case {seed}")
    kind = list(_TRACES)[seed % len(_TRACES)]
    server: Engine | Threads = _engine(draw)
    if kind == "a filling pool":
        server = replace(server, slots=64, pool=draw.randint(10_000, 25_000))
    elif kind == "conversations":
        server = replace(server, caches=True)
    elif draw.random() < 0.25:
        server = Threads(draw.choice((4, 8, 16)), 0.03, 1e-4, draw.uniform(0.01, 0.02), draw.uniform(0, 0.4))
    sample = _TRACES[kind](random.Random(seed), 1)
    busy = server.busy_seconds(fmean(row.prompt for row in sample), fmean(row.reply for row in sample))
    rows = _TRACES[kind](draw, min(_MOST_RATE, draw.uniform(1, 7) / busy))
    first, each = server.alone(sorted(row.prompt for row in rows)[int(0.995 * len(rows))])
    return Case(
        kind,
        sorted(rows, key=lambda row: row.time),
        server,
        round(first * draw.uniform(1.5, 3) + draw.uniform(0.5, 2), 2),
        draw.choice((None, round(each * draw.uniform(2.2, 4), 3), round(each * draw.uniform(2.2, 4), 3))),
        draw.choice((0.9, 0.95, 0.95, 0.99)),
        draw.choice(("random", "random", "least_loaded", "sticky")),
    )


def known_faults() -> Iterator[Case]:
    """The cases in which dividing the rate by a capacity gave a wrong answer."""
    draw = random.Random("faults")
    slots = Threads(4, 0.1, 0, 0.01)
    engine = Engine(64, 0.015, 2e-7, 1.2e-4, 1e-8, 5e-5, 200_000, 2048, preempts=True, caches=True)

    def case(kind: str, rows: list[Row], *rest: object, **named: object) -> Case:
        return Case(kind, sorted(rows, key=lambda row: row.time), *rest, **named)

    def steady(rate: float, start: float, end: float) -> list[Row]:
        return poisson(draw, rate, start, end, lambda: (64, 41))

    yield case("5 s at 100/s amid 10/s", steady(10, 0, 120) + steady(90, 60, 65), slots, 2)
    turning = poisson(draw, 10, 0, 600, lognormal(draw, 300, 150))
    turning += poisson(draw, 8, 600, 900, lognormal(draw, 3000, 150, 0.3, 6000))
    yield case("chats, then documents", turning, engine, 2, 0.06)
    for routing in ("random", "sticky"):
        yield case(f"six turns, {routing}", chats(draw, 20, 6), engine, 1, 0.03, routing=routing)
    yield case("2,000 tokens at 0.25/s", poisson(draw, 0.25, 0, 1200, lambda: (200, 2000)), engine, 2, 0.05)
    yield case("slows after a minute", steady(5, 0, 600), replace(slots, slows=(60, 2)), 1)
    yield case("slows after three", steady(5, 0, 600), replace(slots, slows=(180, 2)), 1)

    for kind, lengths, server, attainment in (
        ("lognormal replies", lognormal(draw, 64, 22, 1.4, 3486), replace(slots, first=0.02), 0.95),
        ("heavy tails", lognormal(draw, 400, 50, 1.5), replace(engine, slots=8), 0.95),
        ("a filling pool", lognormal(draw, 900, 250), replace(engine, pool=15_000), 0.95),
        ("lengths like Azure's", lognormal(draw, 1000, 130, 0.9), engine, 0.95),
        ("99.9%", lognormal(draw, 1000, 130, 0.9), engine, 0.999),
    ):
        rows = poisson(draw, 1, 0, 5000, lengths)
        yield case(f"capacity: {kind}", rows, server, 2, 0.06, attainment, is_timed=False)
