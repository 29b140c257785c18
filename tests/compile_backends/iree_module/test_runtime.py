import math

import numpy as np
import pytest

from compile_backends.iree_module.runtime.call import read_input
from compile_backends.iree_module.runtime.worker import fingerprint


def test_fingerprints_are_as_far_apart_as_their_outputs():
    output = np.random.default_rng(1).normal(size=200_000)
    one_wrong = output.copy()
    one_wrong[123_456] += 50
    values = fingerprint(output)["values"]
    assert math.dist(values, fingerprint(one_wrong)["values"]) == pytest.approx(50)
    assert math.hypot(*values) == pytest.approx(np.linalg.norm(output), rel=0.3)


def test_masks_and_nans_count_by_their_place():
    masked, moved = (fingerprint(np.array(row)) for row in ([1, -np.inf, 2], [np.nan, 1, 2]))
    assert math.hypot(*masked["values"]) == pytest.approx(math.sqrt(5))
    assert masked["gaps"] != moved["gaps"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2x2xi64=[1 2][3 4]", [[1, 2], [3, 4]]), ("3xbf16=0.5", [0.5] * 3), ("2xsi32", [0, 0]), ("f32=2", 2)],
)
def test_inputs(text, expected):
    assert read_input(text, 0).array.tolist() == expected


def test_floats_without_values_are_the_same_random_ones_in_every_run():
    first, again = read_input("4x8xf16", 0).array, read_input("4x8xf16", 0).array
    assert np.array_equal(first, again)
    assert first.std() > 0.3
