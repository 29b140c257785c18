"""What must hold for any input. The generators are seeded in conftest.py."""

import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from search_spaces.errors import InputError
from search_spaces.space import Rule, Space
from search_spaces.study_file.definition import parse_definition
from search_spaces.units import format_duration, parse_duration, parse_percentage, parse_size, parse_whole
from tests.support.estimates import planner

CASES = st.sampled_from([str.lower, str.upper, str.title])
GAPS = st.sampled_from(["", " ", "\xa0"])


@given(st.integers(1, 99_999), st.integers(1, 4), st.sampled_from(["", "B", "i", "iB"]), GAPS, CASES)
def test_a_size_in_any_spelling(number, power, ending, gap, case):
    expected = number * (1024 if "i" in ending else 1000) ** power
    assert parse_size(case(f"{number}{gap}{'kMGT'[power - 1]}{ending}")) == pytest.approx(expected, rel=1e-15)


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99), GAPS, CASES)
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, gap, case):
    assert (
        parse_duration(case(f"{hours}h{gap}{minutes}{gap}min{gap}{seconds}s")) == 3600 * hours + 60 * minutes + seconds
    )


@given(st.floats(1e-3, 1e6))
def test_a_duration_that_is_shown_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)


@given(st.integers(1, 1 << 50), st.floats(1e-200, 1e9), st.integers(0, 10_000))
def test_limits_survive_being_stored(size, seconds, hundredths):
    limits = {"memory": f"{size}B", "time_to_first_token": f"{seconds}s", "perplexity_increase": f"{hundredths / 100}%"}
    definition = parse_definition({"limits": limits})
    assert parse_definition(definition.model_dump(mode="json")) == definition


@pytest.mark.parametrize("parse", [parse_size, parse_duration, parse_percentage, parse_whole])
@given(
    st.text("0123456789.e+-, %msdgib", max_size=12)
    | st.builds("9e{}{}".format, st.integers(0, 999), st.sampled_from(["tb", "d", "%", ""]))
)
def test_any_text_is_a_finite_quantity_or_is_refused(parse, text):
    with contextlib.suppress(ValueError):
        assert math.isfinite(parse(text))


@pytest.mark.parametrize("parse", [parse_size, parse_duration, parse_percentage])
@given(st.integers(0) | st.floats(0))
def test_a_number_without_its_unit_is_refused(parse, number):
    with pytest.raises(ValueError, match=r"is not a|too long"):
        parse(number)


def _expressions(operators, leaves):
    def joined(parts):
        return st.builds("({} {} {})".format, parts, st.sampled_from(operators), parts)

    return st.recursive(st.sampled_from(leaves), joined, max_leaves=8)


@given(
    _expressions(
        ["+", "-", "*", "/", "//", "%", "<", "<=", "==", "!=", "and", "or"],
        ["a", "b", "0", "3", "-7", "2.5", "min(a, 4)"],
    ),
    st.integers(-9, 9),
    st.integers(0, 64),
    CASES,
)
def test_any_rule_agrees_with_python(text, a, b, case):
    expected = False
    with contextlib.suppress(ZeroDivisionError):
        expected = bool(eval(text, {"a": a, "b": b}))
    assert Rule(case(text), ["a", "b"]).holds({"a": a, "b": b}) == expected


@given(
    _expressions(
        ["**", "*", "%", "in", "<", ",", "if a else", "."], ["a", "999", "1e308", "-0.5", "'%9s'", "[a]", "null", "abs"]
    )
)
def test_any_rule_gives_an_answer_or_a_message(text):
    try:
        rule = Rule(text, ["a"])
    except ValueError:
        return
    with contextlib.suppress(InputError):
        assert rule.holds({"a": 99}) in (True, False)


def _profile(model, device, tokens, **knobs):
    backend = planner(model, device[0], tokens, backend=device[1])
    return backend.memory_profile(Space(backend.knobs(), {}).complete(knobs))


DEVICES = [
    ("cpu", "iree"),
    ("mi300x", "iree"),
    ("inf2", None),
    ("ai100-pro", None),
    ("gaudi2", "gaudi"),
    ("arc-a770", None),
    ("cpu", "pytorch"),
]
SIZES = st.tuples(st.integers(1, 64), st.integers(1, 8000), st.integers(1, 2000))


@pytest.mark.parametrize("device", DEVICES, ids=str)
@settings(max_examples=20)
@given(st.sampled_from(["smollm2-135m", "llama-2-7b", "llama-3.1-8b"]), SIZES, st.integers(0, 2), st.integers(1, 500))
def test_more_sequences_or_tokens_never_need_less_memory(device, model, sizes, which, more):
    larger = [size + more * (place == which) for place, size in enumerate(sizes)]
    before, after = (_profile(model, device, tuple(tokens), batch_size=batch) for batch, *tokens in (sizes, larger))
    assert before.total.low <= before.total.likely <= before.total.high
    assert before.kv_cache.likely <= after.kv_cache.likely
    for bound in ("low", "likely", "high"):
        assert getattr(before.total, bound) <= getattr(after.total, bound)


@settings(max_examples=10)
@given(st.sampled_from(["llama-2-7b", "llama-3.1-70b"]), SIZES)
def test_narrower_weights_and_more_devices_never_need_more_weights_on_each(model, sizes):
    def weights(**knobs):
        return _profile(model, ("mi300x", "iree"), sizes[1:], batch_size=sizes[0], **knobs).weights.likely

    for series in (
        [weights(dtype=d) for d in ("fp32", "fp16", "int8", "mx6", "nf4")],
        [weights(tp_degree=n) for n in (1, 2, 4, 8)],
    ):
        assert series == sorted(set(series), reverse=True)
