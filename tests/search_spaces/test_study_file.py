import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.errors import InputError
from search_spaces.knobs import Knob, flag_arguments, variables
from search_spaces.space import Rule
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_space
from search_spaces.study_file.yaml_document import YamlDocument
from search_spaces.units import format_size, parse_duration, parse_size
from search_spaces.workload import Workload

KNOBS = [
    Knob("dtype", "", "fp16", ("fp16", "mx6")),
    Knob("batch_size", "", 1, minimum=1),
    Knob("graphs", "", False, (False, True)),
    Knob("bucket", "", 8, minimum=1, active=lambda config: config["graphs"]),
]
CLEAN = "limits: {memory: 16GiB}\nspace: {dtype: [fp16, mx6], batch_size: 1000, graphs: [true, false]}\n"


def read(tmp_path, data):
    (tmp_path / "study.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    definition = parse_definition(YamlDocument(tmp_path / "study.yaml").content)
    return definition.limits, parse_space(KNOBS, definition.space).dimensions


@pytest.mark.parametrize(
    "variant",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        "limits: {memory: 16 Gi}\nbudget:\nspace: {dtype: [float16, mxfp6, f16], batch-size: 1e3, graphs: [on, no]}",
        "limits: {<<: {memory: 16384MiB}}\nspace: {dtype: [half, MX6], batch_size: '1000', graphs: [Yes, Off]}",
        CLEAN.replace("{memory: 16GiB}", "{<<: [{memory: 16GiB}, {memory: 1GB}]}"),
        json.dumps(
            {
                "limits": {"memory": "16GiB"},
                "space": {"dtype": ["fp16", "mx6"], "batch_size": 1e3, "graphs": [True, False]},
            },
            indent="\t",
        ),
    ],
)
def test_files_as_people_write_them(tmp_path, variant):
    assert read(tmp_path, variant) == read(tmp_path, CLEAN)


def test_json_escapes_and_variables_that_only_sound_secret(tmp_path):
    variables = {"EOS_TOKEN": "</s>", "HF_TOKEN": None, "MAX_TOKENS": "9", "FACE": "\N{GRINNING FACE}"}
    _, dimensions = read(tmp_path, json.dumps({"space": {"env": variables}}))
    assert {name: values[0] for name, values in dimensions.items()} == variables


def test_a_device_as_its_data_sheet_has_it():
    device = parse_definition({"device": {"dtypes": ["FP16", "bfloat16"], "bandwidth": "900 GB/s"}}).device
    assert (device.dtypes, device.bandwidth) == (("fp16", "bf16"), 900 * 10**9)


@pytest.mark.parametrize(
    "text", ["dtype == 'float16'", "'FP16' == DType", "dtype IN ['half', 'int4']", "dtype != 'mxfp6'", "'16' in dtype"]
)
def test_a_rule_takes_a_value_in_any_spelling(text):
    (rule,) = parse_space(KNOBS, {}, [text]).rules
    assert [rule.holds({"dtype": dtype}) for dtype in ("fp16", "mx6")] == [True, False]


def test_a_range_beyond_counting_is_refused():
    with pytest.raises(InputError, match="too many values"):
        parse_space(KNOBS, {"batch_size": {"low": 1, "high": 1e308, "step": 1e-300}})


def test_a_misspelt_value_in_a_rule_is_named():
    with pytest.raises(ValueError, match="did you mean 'fp16'"):
        Rule("dtype != 'fp61'", ["dtype"], KNOBS)


def test_flags_and_variables_keep_their_spelling(tmp_path):
    _, dimensions = read(
        tmp_path, "space: {env: {A: [on, 010, 1.10, 1e3, true, null]}, flags: {--x: [true, false, ~]}}"
    )
    assert [variables({"A": v}, KNOBS)["A"] for v in dimensions["A"]] == ["on", "010", "1.10", "1e3", "true", None]
    assert [flag_arguments({"--x": value}) for value in dimensions["--x"]] == [["--x"], ["--x=false"], []]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("#" * (2 << 20), "larger than 1 MiB"),
        (
            "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "too many values",
        ),
        ("a: &a [*a]", "too deeply nested"),
        ("[" * 5000, "too deeply nested"),
        (b"name: caf\xe9", "line 1: not UTF-8"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 5000}]", "once aliases are expanded"),
        (f"rules: [{'a > 1, ' * 101}]", "at most 100"),
        (f"budget: {{time: {'1e' * 49}!}}", "not a duration"),
        ("backend:\n\xa0\xa0name: iree", "line 2: it has a no-break"),
        ("limits:\n\tmemory: 1GB", "line 2: not valid YAML: it has a tab"),
        ('{\n// why\n"seed": 1, "a": "b"}', "line 2: .* starts with #"),
        ("seed: 1\nname: a\x07", "line 2: not text"),
        ('model: "a\\0"', "line 1: an escape"),
        ('model: "\\ud800"', "line 1: an escape"),
        ("limits: {memory:1GB}", "space after the colon"),
        ("limits: {memory: 1e400TB}", "too large"),
        ("workload: {max_contex: 500}", "did you mean 'max_context'"),
        ("space: {batch_size: [1,024]}", "'024' is ambiguous"),
        ("budget: {trials: 1.000}", "'1.000' is ambiguous"),
        ("space: {env: {HF_TOKEN: [null, abc]}}", "HF_TOKEN.1: holds a password or token"),
        ("backend: {run: [curl, 'https://me:sesame@host']}", "run.1: holds a password or token"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_files_that_are_refused(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ({"low": 1, "high": 24, "log": True}, [1, 2, 4, 8, 16, 24]),
        ({"low": 2, "high": 9, "step": 3}, [2, 5, 8]),
        ({"low": 4, "high": 4, "log": True}, [4]),
    ],
)
def test_ranges(given, values):
    assert list(parse_space(KNOBS, {"batch_size": given}).dimensions["batch_size"]) == values


def test_an_inactive_knob_makes_no_new_config():
    space = parse_space(KNOBS, {"graphs": [False, True], "bucket": [8, 16]})
    assert [space.complete(choice)["bucket"] for choice in space.choices()] == [8, 8, 8, 16]


def test_units():
    assert [parse_size(text) for text in ("16GB", "16 GiB", "0.5Mi", "12b")] == [16 * 10**9, 16 << 30, 1 << 19, 12]
    assert [parse_duration(text) for text in ("1h30m", "90 s", "100ms", "2 minutes")] == [5400, 90, 0.1, 120]
    for wrong in (16, "GB", "-1GB", "0MB", "1,5GB", "nan GB"):
        with pytest.raises(ValueError, match=r"size|more than zero"):
            parse_size(wrong)


@given(st.integers(1, 1 << 45))
def test_a_size_that_is_shown_reads_back(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.005)


@given(st.integers(1, 64), st.integers(0, 64))
def test_rules_calculate_as_python_does(a, b):
    rule = Rule("a * 2 <= max(b, 3) ** 2 and a % b in (0, 1) or value('--x') == null and a > 60", ["a", "b", "--x"])
    reaches_division = a * 2 <= max(b, 3) ** 2
    expected = not (reaches_division and b == 0) and ((reaches_division and a % b in (0, 1)) or a > 60)
    assert rule.holds({"a": a, "b": b, "--x": None}) == expected


@pytest.mark.parametrize(
    "text", ["a.real", "[n for n in (1,)]", "open('f')", "(lambda: 1)()", "1 << 99", "b > 1", "a >", "min", "abs.x(1)"]
)
def test_rules_cannot_reach_python(text):
    with pytest.raises(ValueError, match=r"rule may only|unknown knob|not an expression"):
        Rule(text, ["a"])


@pytest.mark.parametrize("text", ["9 ** 9 ** 9", "((9 ** 99) ** 99) ** 99", "'x' * 999999999", "a > 'text'"])
def test_rules_cannot_take_long(text):
    with pytest.raises(InputError, match="cannot be evaluated"):
        Rule(text, ["a"]).holds({"a": 1})


@pytest.mark.parametrize("batch_size", [1, 2, 4, 7, 32, 100])
def test_a_mix_keeps_its_proportions_at_any_batch(batch_size):
    requests = [{"input_tokens": 500, "output_tokens": 200, "weight": 9}, {"input_tokens": 3800, "output_tokens": 200}]
    workload = Workload.model_validate({"requests": requests, "max_context": 4096})
    batches = workload.batches(batch_size)
    counts = Counter(request.input_tokens for batch in batches for request in batch)
    assert {len(batch) for batch in batches} == {batch_size}
    assert counts[3800] / counts.total() == pytest.approx(0.1, rel=0.101)
    assert (workload.hardest.input_tokens, workload.hardest.output_tokens) == (3896, 200)
