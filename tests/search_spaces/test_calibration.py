from hypothesis import given
from hypothesis import strategies as st

from search_spaces.memory.estimate import Calibration, ObservedPeak
from search_spaces.memory.profile import Allocation, MemoryProfile, Span


def profile(batch):
    parts = Span.exactly(8000), Span.exactly(100 * batch), Span.around(50 * batch, 0.5, 2), Span(500, 2000, 7000)
    return MemoryProfile(*parts, 1, Allocation("anything", 1))


def seen(batch, overhead, *, died=False, model="ours"):
    return ObservedPeak(
        model, {"batch": batch}, list(profile(batch).parts.values()), 8000 + 150 * batch + overhead, died
    )


def peak(observations, batch, limit=16000):
    return Calibration("ours", observations).peak(profile(batch), {"batch": batch}, limit)


def width(span):
    return span.high - span.low


def test_without_observations_the_profile_stands():
    assert peak([], 4) == profile(4).total


def test_completed_runs_narrow_the_range_around_the_truth():
    truth, learned = 8000 + 150 * 8 + 5000, peak([seen(1, 5000), seen(2, 5000), seen(4, 5000)], 8)
    assert learned.low < truth < learned.high
    assert abs(learned.likely - truth) < 0.02 * truth
    assert width(learned) < 0.4 * width(profile(8).total)


def test_another_model_teaches_less():
    assert width(peak([seen(1, 5000)], 2)) < width(peak([seen(1, 5000, model="other")], 2)) < width(profile(2).total)


def test_a_run_that_died_early_teaches_nothing():
    assert peak([seen(4, 100, died=True)], 4) == profile(4).total


@given(st.lists(st.tuples(st.integers(1, 32), st.integers(0, 30000)), max_size=5), st.integers(1, 32))
def test_runs_that_died_never_screen_a_config(deaths, batch):
    span = peak([seen(*death, died=True) for death in deaths], batch)
    assert profile(batch).total.low <= span.low <= min(16000, span.likely)
    assert span.likely <= span.high
