import numpy as np
import pytest

from compile_backends.runtime.serving.sampling import sampler_for
from compile_backends.runtime.serving.schema import Parameters

CHANCES = np.array([0.1, 0.4, 0.2, 0.3])


def draws(count, logits=None, choice=0, **asked):
    sampler = sampler_for(Parameters(seed=0, **asked), choice)
    return [sampler(np.log(CHANCES) if logits is None else logits) for _ in range(count)]


@pytest.mark.parametrize(
    ("asked", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 3}, [0, 4, 2, 3]),
        ({"top_p": 0.6}, [0, 4, 0, 3]),
        ({"min_p": 0.4}, [0, 4, 2, 3]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"logit_bias": {1: -100, 0: np.log(5)}}, [5, 0, 2, 3]),
    ],
)
def test_tokens_come_as_often_as_the_parameters_say(asked, weights):
    shares = np.bincount(draws(2000, **asked), minlength=4) / 2000
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.03)
    assert list(shares > 0) == [weight > 0 for weight in weights]


def test_presence_is_charged_once_and_frequency_each_time():
    logits = np.array([2.5, 0.0, 1.0])
    assert draws(5, logits, temperature=0, presence_penalty=2) == [0, 2, 0, 0, 0]
    assert draws(5, logits, temperature=0, frequency_penalty=2) == [0, 2, 0, 1, 2]


def test_a_seed_repeats_each_choice_and_they_differ():
    assert draws(20) == draws(20) != draws(20, choice=1)


def test_a_seeded_draw_survives_the_rounding_that_another_batch_size_brings():
    logits, rounding = np.random.default_rng(0).normal(size=(2, 50_000))
    assert draws(100, logits) == draws(100, logits + 1e-3 * rounding)


def test_logits_that_have_overflowed_do_not_end_the_server():
    assert draws(1, np.array([0, np.inf, 1]), top_p=0.5) == draws(1, np.array([0, np.nan, 1])) == [1]
