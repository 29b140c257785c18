"""The code that several backends share: generating with static batches, and commands with placeholders."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compile_backends.runtime.static_batch import generate, perplexity
from compile_backends.shared.user_commands.template import Template
from tests.support.checkpoints import write_checkpoint

VOCABULARY = 7
tokens = st.integers(0, VOCABULARY - 1)

CONFIG = {"Tile": 8, "mode": "a b; {Tile} $(x)", "fast": True, "-O": 2, "-g": None, "-x": True}


def logits_after(history):
    return np.random.default_rng([len(history), *history]).standard_normal(VOCABULARY)


class Remembering:
    """Its logits depend on all that a slot was fed, and it has room for `context` tokens."""

    def __init__(self, batch_size, context, prefill_scale=1):
        self.batch_size, self.context, self.prefill_scale = batch_size, context, prefill_scale
        self.slots = [[] for _ in range(batch_size)]

    def prefill(self, prompts):
        for slot, prompt in zip(self.slots, prompts, strict=True):
            slot[:] = [token * self.prefill_scale for token in prompt]
            yield logits_after(slot)[None]

    def decode(self, given, positions):
        for slot, token, position in zip(self.slots, given, positions, strict=True):
            assert position <= len(slot)
            assert position < self.context
            slot[position:] = [token]
        return np.stack([logits_after(slot) for slot in self.slots])


@given(st.lists(st.tuples(st.lists(tokens, min_size=1, max_size=9), st.integers(1, 9)), min_size=1, max_size=4))
def test_each_sequence_gets_its_own_length_within_the_context(requests):
    prompts, lengths = zip(*requests, strict=True)
    program = Remembering(len(requests), max(len(prompt) + length for prompt, length in requests))
    arrived = [number for numbers in generate(program, prompts, lengths) for number in numbers]
    assert [arrived.count(number) for number in range(len(requests))] == list(lengths)
    for prompt, length, slot in zip(prompts, lengths, program.slots, strict=True):
        for end in range(len(prompt), len(prompt) + length - 1):
            assert slot[end] == logits_after(slot[:end]).argmax()


@given(st.lists(st.lists(tokens, min_size=2, max_size=12), min_size=1, max_size=5), st.integers(1, 3))
def test_perplexity_is_that_of_every_token_whatever_the_batch(windows, batch_size):
    rows = [(logits_after(window[:end]), window[end]) for window in windows for end in range(1, len(window))]
    expected = math.exp(np.mean([np.logaddexp.reduce(row) - row[target] for row, target in rows]))
    assert perplexity(Remembering(batch_size, 12), windows) == pytest.approx(expected)


def test_a_wrong_prefill_graph_shows_in_the_perplexity():
    windows = [[1, 2, 3, 4, 5, 6, 1, 2]]
    assert perplexity(Remembering(1, 8, prefill_scale=2), windows) != perplexity(Remembering(1, 8), windows)


def test_the_reference_computes_in_fp32_from_narrow_weights(tmp_path):
    from compile_backends.runtime.frameworks import reference
    from tests.support.oracle import Oracle

    Oracle(write_checkpoint(tmp_path / "wide")).model.bfloat16().save_pretrained(tmp_path / "narrow")
    windows = [list(range(40, 70)), [5, 9, 200]]
    reference.score({"checkpoint": tmp_path / "narrow", "windows": windows}, file := tmp_path / "out")
    assert json.loads(file.read_text()) == pytest.approx(Oracle(tmp_path / "narrow").perplexity(windows), rel=1e-5)


@pytest.mark.parametrize(
    ("argument", "filled"),
    [
        ("-t{Tile}x{Tile}", ["-t8x8"]),
        ("{mode}", ["a b; {Tile} $(x)"]),
        ("{fast}", ["true"]),
        ("{artifact}/a.out", ["/cache/a.out"]),
        ("{flags}", ["-O=2", "-x"]),
        ("{{Tile}}", ["{Tile}"]),
        ('{{"tile": {Tile}}}', ['{"tile": 8}']),
        ('{"a": {"tile": {Tile}}}', ['{"a": {"tile": 8}}']),
        ("{print $1} ${HOME} {}", ["{print $1} ${HOME} {}"]),
    ],
)
def test_fill(argument, filled):
    assert Template((argument,)).fill(CONFIG, {"artifact": "/cache"}) == filled
