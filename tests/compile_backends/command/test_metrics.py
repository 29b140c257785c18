import pytest

from compile_backends.command.metrics import read_figures


def test_the_last_json_object_counts_despite_noise_on_standard_error():
    output = '{"throughput": 1}\n100%|##|{"throughput": 2.5, "peak_bytes": 1e3, "other": 1}\r\nwarning: leaked {1}\n'
    report = read_figures(output, {})
    assert (report.throughput, report.peak_bytes) == (2.5, 1000)


def test_patterns_take_their_last_match_with_its_unit():
    patterns = {"throughput": r"([\d,.]+) tok/s", "time_to_first_token": "^TTFT (.*)$", "peak_bytes": r"peak (.*)"}
    report = read_figures("warm-up 3 tok/s\n\x1b[1m1,204.5\x1b[0m tok/s\nTTFT 12 ms\r\npeak 2 GiB\n", patterns)
    assert (report.throughput, report.time_to_first_token, report.peak_bytes) == (1204.5, 0.012, 2 << 30)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("", "must be a JSON object"),
        ('{"speed": 3}', 'with "throughput"'),
        ('{"throughput": NaN}', "is nan, and must be a finite number above zero"),
        ('{"throughput": -1}', "above zero"),
        ('{"throughput": 0}', "above zero"),
        ('{"throughput": true}', "not a number"),
        ('{"throughput": 1, "peak_bytes": -5}', "peak_bytes is -5"),
        ('{"config": {"throughput": 5}}', 'with "throughput"'),
        ('{"throughput": 1.7e308}', r"outside the limits of 1e-18 to 1e\+18"),
        ('{"throughput": 5e-324}', "outside the limits"),
        ('{"throughput": 1, "peak_bytes": 1e19}', "outside the limits"),
        ('{"throughput": 1, "perplexity": 1e300}', "outside the limits"),
        ('{"throughput": 1, "time_per_output_token": 1e300}', "outside the limits"),
    ],
)
def test_what_makes_no_sense_is_refused(output, message):
    with pytest.raises(ValueError, match=message):
        read_figures(output, {})


@pytest.mark.parametrize(
    "noise", ["\nWarning: unused options: {}", '\n{"level": "info"}', " (done)", "\n" + "{" * 100_000, " {}"]
)
def test_later_objects_without_a_throughput_do_no_harm(noise):
    assert read_figures('{a} {"throughput": 13}' + noise, {}).throughput == 13


@pytest.mark.parametrize(("text", "number"), [("1,234", 1234), ("12,345,678.5", 12345678.5), ("0.125", 0.125)])
def test_commas_may_group_thousands(text, number):
    assert read_figures(f"{text} tokens/s", {"throughput": r"([\d,.]+) tokens/s"}).throughput == number


@pytest.mark.parametrize("text", ["0,125", "1.234,567", "12,5", "1234,567", "1,23,456", ",5"])
def test_a_decimal_comma_is_refused(text):
    with pytest.raises(ValueError, match="ambiguous"):
        read_figures(f"{text} tokens/s", {"throughput": r"([\d,.]+) tokens/s"})
    with pytest.raises(ValueError, match="ambiguous"):
        read_figures(f'{{"throughput": 1, "peak_bytes": "{text} GiB"}}', {})


@pytest.mark.parametrize("text", ["1,234.5", "1.5e3", "0,125"])
def test_a_pattern_that_takes_only_the_end_of_a_number_is_refused(text):
    with pytest.raises(ValueError, match="takes only"):
        read_figures(f"{text} tokens/s", {"throughput": r"([\d.]+) tokens/s"})
