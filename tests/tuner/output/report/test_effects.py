import numpy as np
import pytest

from tuner.output.report.knobs import effects


def random_settings(generator, runs):
    return {f"k{n}": generator.choice([1, 2] if n % 3 else [1, 2, 4, 8], runs).tolist() for n in range(8)}


def test_it_finds_the_knobs_that_matter_and_by_how_much():
    generator = np.random.default_rng(0)
    settings = random_settings(generator, 24)
    settings["rider"] = [value if n % 6 else 1 for n, value in enumerate(settings["k0"])]  # mostly moves with k0
    settings["twin"] = ["on" if value == 2 else "off" for value in settings["k1"]]
    speeds = np.array(settings["k0"]) ** 0.5 / settings["k1"] * generator.lognormal(0, 0.03, 24)
    found = {name: effect for name, effect in effects(settings, speeds).items() if effect.is_clear}
    assert {name: (effect.worst, effect.best) for name, effect in found.items()} == {"k0": ("1", "8"), "k1": ("2", "1")}
    assert [found["k0"].ratio, found["k1"].ratio] == pytest.approx([8**0.5, 2], rel=0.07)
    assert found["k1"].twins == ["twin"]


def test_noise_is_seldom_called_clear():
    generator = np.random.default_rng(0)
    studies = [effects(random_settings(generator, 16), generator.lognormal(0, 0.1, 16)) for _ in range(60)]
    assert sum(any(effect.is_clear for effect in found.values()) for found in studies) <= 3


@pytest.mark.parametrize("settings", [{}, {"a": [1, 1, 1]}, {"a": [None, 0, "x"]}, {"a": [-1, 0, 0.5]}])
def test_equal_speeds_show_nothing(settings):
    assert effects(settings, [5, 5, 5]) == {}
