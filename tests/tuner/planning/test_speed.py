import pytest

from search_spaces.errors import InputError
from tests.support.estimates import estimate

TOKEN, FIRST = "time_per_output_token", "time_to_first_token"


def speed(name="llama-3.1-8b", device="h100", tokens=(1024, 256), clients=8, **knobs):
    return estimate(name, device, tokens, concurrency=clients, **knobs)["speed"]


def width(figure):
    return figure["high"] / figure["low"]


@pytest.mark.parametrize(
    ("tp_degree", "prompt", "clients", "first_token", "per_token"),
    [(2, 1024, 64, 0.4, 0.029), (8, 8192, 4, 0.3, 0.010)],
)
def test_published_runs_of_vllm_are_inside_the_range(tp_degree, prompt, clients, first_token, per_token):
    """From NVIDIA's aiconfigurator. The fit has seen them, so this guards only against a broken formula."""
    found = speed("llama-3.1-70b", "h100", (prompt, 1024), clients, tp_degree=tp_degree, dtype="fp8", kv_dtype="fp8")
    assert found[TOKEN]["low"] < per_token < found[TOKEN]["high"]
    assert found[FIRST]["low"] < first_token < found[FIRST]["high"]


@pytest.mark.parametrize("clients", [1, 16, 200])
def test_the_figures_keep_littles_law(clients):
    found = {name: figure["likely"] for name, figure in speed(clients=clients).items()}
    assert found["throughput"] * (found[FIRST] + 255 * found[TOKEN]) / 256 == pytest.approx(clients, rel=0.08)


def test_one_client_is_no_faster_than_reading_the_weights():
    assert 1 < speed(clients=1, device="l4")[TOKEN]["likely"] / (2 * 7.5e9 / 300e9) < 1.6


def test_a_batch_reads_more_of_the_experts():
    def growth(name):
        return speed(name, "h200", (16, 256), 8)[TOKEN]["likely"] / speed(name, "h200", (16, 256), 1)[TOKEN]["likely"]

    assert growth("mixtral-8x7b") > 2 > 1.1 > growth("mistral-7b")


def test_devices_without_a_fast_link_gain_less_on_prompts():
    def gain(device):
        alone, shared = (speed(device=device, tokens=(8000, 1), clients=1, tp_degree=n) for n in (1, 4))
        assert alone[TOKEN] is None
        return alone[FIRST]["likely"] / shared[FIRST]["likely"]

    assert gain("a100-80gb") > 2 > gain("l40s")


def test_clients_beyond_the_pool_wait_for_their_first_token():
    held, beyond = (estimate("llama-3.1-8b", "l4", (4000, 100), concurrency=clients) for clients in (16, 64))
    assert beyond["speed"]["throughput"]["likely"] == pytest.approx(held["speed"]["throughput"]["likely"], rel=0.1)
    assert beyond["speed"][FIRST]["likely"] > 4 * held["speed"][FIRST]["likely"]
    assert "the rest wait" in beyond["notes"][-1]


def test_the_range_widens_where_measurements_are_lacking():
    assert width(speed()[TOKEN]) < width(speed(device="l40s")[TOKEN]) < width(speed(device="mi300x")[TOKEN])


@pytest.mark.parametrize(
    ("device", "given", "reason"),
    [
        ("trn2", {"tp_degree": 4}, "this kind of device"),
        ("mi210", {}, "bandwidth"),
        ("h100", {"backend": "pytorch"}, "this backend"),
        ("h100", {"num_speculative_tokens": 2}, "speculation"),
        ("t4", {}, "would not run"),
    ],
)
def test_what_is_unknown_is_left_out_with_the_reason(device, given, reason):
    found = estimate("llama-3.1-8b", device, concurrency=4, **given)
    assert found["speed"] is None
    assert reason in found["notes"][-1]


def test_too_many_clients_are_refused():
    with pytest.raises(InputError, match="10,000"):
        speed(clients=10_001)
