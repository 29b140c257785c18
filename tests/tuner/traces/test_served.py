import json
import random
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from search_spaces.errors import InputError
from search_spaces.model.source import ModelSource
from search_spaces.workload import TraceSource, Workload
from tuner.fleet.proof import turns_of
from tuner.traces import served, tokens
from tuner.traces.real_requests import RealTurns
from tuner.traces.served import resolve_traffic
from tuner.traces.summary import summarize

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def model(tmp_path):
    """A model with a context of 1,000 tokens, whose tokens are words."""
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return ModelSource(str(tmp_path), {"max_position_embeddings": 1000})


@pytest.fixture
def resolve(tmp_path):
    def resolve(rows, model=None, seed=0, **keys):
        (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return resolve_traffic(Workload(trace="log.jsonl", **keys), tmp_path, model, seed)

    return resolve


def row(prompt, reply=10, **more):
    return {"input_length": prompt, "output_length": reply, **more}


def skewed(count=3000):
    draw = random.Random(1)
    return [row(int(draw.lognormvariate(6, 0.9)) + 1, int(draw.expovariate(1 / 100)) + 1) for _ in range(count)]


def lengths(arrivals):
    return np.array([(arrival.input_tokens, arrival.output_tokens) for arrival in arrivals])


def shared_fraction(arrivals):
    blocks = Counter(block for arrival in arrivals for block in arrival.prefix)
    assert len(dict(blocks.keys())) == len(blocks), "one id has two sizes"
    assert all(sum(size for _, size in arrival.prefix) <= arrival.input_tokens for arrival in arrivals)
    return sum(size * (uses - 1) for (_, size), uses in blocks.items()) / lengths(arrivals)[:, 0].sum()


@pytest.mark.parametrize("seed", range(3))
def test_the_sample_and_any_few_dozen_of_it_weigh_what_the_trace_does(resolve, seed):
    rows = sorted(skewed(), key=lambda row: row["input_length"])
    whole = np.array([list(row.values()) for row in rows])
    sample = lengths(resolve(rows, seed=seed)[0].arrivals)
    assert len(sample) == 384
    assert sample.mean(axis=0) == pytest.approx(whole.mean(axis=0), rel=0.03)
    assert np.quantile(sample, (0.5, 0.95), axis=0) == pytest.approx(np.quantile(whole, (0.5, 0.95), axis=0), rel=0.1)
    for start in range(len(sample) - 48):
        assert sample[start : start + 48].mean(axis=0) == pytest.approx(whole.mean(axis=0), rel=0.25)


def test_the_seed_decides_the_sample(resolve):
    rows = skewed(500)
    assert resolve(rows) == resolve(rows) != resolve(rows, seed=1)


def test_the_stored_workload_covers_the_tail_and_needs_no_file(resolve):
    rows = [*skewed(), row(30_000, 5), row(50, 40_000)]
    traffic, workload = resolve(rows, rate="2/s")
    assert Workload.model_validate(workload.model_dump(mode="json")) == workload
    assert (workload.is_served, workload.context, workload.hardest.input_tokens) == (True, 40_050, 30_000)
    assert (workload.longest.input_tokens, workload.longest.tokens) == (30_000, 40_050)
    assert len(workload.requests) <= 7
    mean = np.average([r.input_tokens for r in workload.requests], weights=[r.weight for r in workload.requests])
    assert mean == pytest.approx(np.mean([row["input_length"] for row in rows]), rel=0.03)
    assert any("max_context:" in note for note in traffic.notes)


@pytest.mark.parametrize(
    ("keys", "context", "said"),
    [
        ({}, 1000, "1 of 4 requests are longer than the model's context of 1,000"),
        ({"max_context": 500}, 500, "2 of 4 requests are longer than `max_context` of 500"),
        ({"max_context": 5000}, 1000, "1 of 4 requests are longer than the model's context"),
    ],
)
def test_requests_that_are_too_long_are_reported(resolve, model, tmp_path, keys, context, said):
    traffic, workload = resolve([row(10), row(100), row(990), row(991)], model, **keys)
    assert workload.context == context >= lengths(traffic.arrivals).sum(axis=1).max()
    assert any(said in note for note in traffic.notes)
    assert summarize(TraceSource(file=str(tmp_path / "log.jsonl")), model).too_long == 1


def test_a_trace_of_which_nothing_fits_is_refused(resolve, model):
    with pytest.raises(InputError, match=r"workload\.trace: no request fits the model's context"):
        resolve([row(2000)], model)


def test_the_rate_and_the_bursts_are_those_of_the_busiest_minute(resolve):
    quiet = [*range(0, 500_000, 50_000), 900_000]
    busy = [600_000 + 2000 * burst + 10 * n for burst in range(30) for n in range(4)]
    rows = [row(10, timestamp=at) for at in quiet + busy] + [row(10)] * 109
    traffic, workload = resolve(rows)
    assert traffic.rate == workload.rate == 2
    assert [arrival.gap for arrival in traffic.arrivals] == pytest.approx([0.02, 0.02, 0.02, 3.94] * 60)
    assert resolve(rows, rate="30/min")[0].rate == 0.5


def test_times_in_whole_seconds_make_no_bursts_of_their_own(resolve):
    traffic, _ = resolve({"created": 1_700_000_000 + n // 10, "prompt": "hi"} for n in range(700))
    assert np.std([arrival.gap for arrival in traffic.arrivals]) < 1.2


def test_times_without_seconds_make_no_bursts(resolve):
    traffic, _ = resolve(row(5, timestamp=f"2024-05-31 18:0{n // 120}") for n in range(360))
    assert (traffic.rate, {arrival.gap for arrival in traffic.arrivals}) == (pytest.approx(2, rel=0.01), {None})


def test_a_prompt_that_the_log_has_only_in_part_keeps_its_length(resolve, model):
    traffic, _ = resolve(logged(3, usage={"prompt_tokens": 500, "completion_tokens": 7}), model)
    assert {(arrival.text, arrival.input_tokens) for arrival in traffic.arrivals} == {(None, 500)}


def test_a_trace_without_times_has_no_rate(resolve):
    traffic, workload = resolve([row(5)])
    assert (traffic.rate, traffic.arrivals[0].gap, workload.is_served) == (None, None, True)


def test_conversations_that_are_far_apart_still_share_their_prefixes(resolve, tmp_path):
    rows = [
        row(512 * turn + 100, hash_ids=[0, *(10 * chat + n for n in range(1, turn)), f"{chat} {turn}"])
        for turn in (2, 4, 6)
        for chat in range(1, 1500)
    ]
    arrivals = resolve(rows)[0].arrivals
    whole = summarize(TraceSource(file=str(tmp_path / "log.jsonl")), None).shared_prefix_fraction
    assert whole > 0.5
    assert shared_fraction(arrivals) == pytest.approx(whole, abs=0.06)
    assert shared_fraction(arrivals[:48]) == pytest.approx(whole, abs=0.1)


def logged(count, **more):
    return [{"prompt": "shared words " * 50 + f"own{n} " * 100, "max_tokens": 5, **more} for n in range(count)]


def test_real_text_is_kept_and_counted_by_the_model(resolve, model):
    rows = logged(500, usage={"prompt_tokens": 180, "completion_tokens": 7})
    traffic, workload = resolve(rows, model)
    assert len({arrival.text for arrival in traffic.arrivals} & {row["prompt"] for row in rows}) == 384
    assert {(arrival.input_tokens, arrival.output_tokens) for arrival in traffic.arrivals} == {(200, 7)}
    assert (workload.context, workload.hardest.input_tokens) == (207, 200)
    assert "shared words" not in f"{traffic}{workload}"


def test_chats_are_counted_by_the_models_template_and_flattened_only_with_a_note(resolve, model, tmp_path):
    rows = [{"messages": [{"role": "user", "content": "two words"}], "temperature": 0, "max_tokens": 5}]
    traffic, _ = resolve(rows, model)
    assert (traffic.arrivals[0].text, traffic.arrivals[0].body) == ("user: two words\nassistant:", None)
    assert any("1 of the sample's 1 requests" in note and "no chat template" in note for note in traffic.notes)

    (tmp_path / "chat_template.jinja").write_text("{{ 'frame ' * 100 }}{{ messages[0].content }}")
    traffic, workload = resolve(rows, model)
    assert json.loads(traffic.arrivals[0].body) == {"messages": rows[0]["messages"], "temperature": 0}
    assert (traffic.arrivals[0].input_tokens, workload.context) == (102, 102 + 16 + 5)
    as_text, _ = resolve_traffic(Workload(trace={"file": "log.jsonl", "send": "text"}), tmp_path, model, 0)
    assert (as_text.arrivals[0].input_tokens, as_text.arrivals[0].body) == (4, None)


def test_what_cannot_be_sent_is_counted_and_no_address_is_kept(resolve, tmp_path):
    address = "http://localhost/planted"
    picture = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": address}}]
    result = {"type": "tool_result", "content": [{"type": "image", "source": {"type": "url", "url": address}}]}
    plain = {"messages": [{"role": "user", "content": "Hello"}]}
    rows = [
        {"messages": [{"role": "user", "content": picture}]},
        {"messages": [{"role": "user", "content": picture}], "usage": {"prompt_tokens": 900, "completion_tokens": 5}},
        {"messages": [{"role": "user", "content": [picture[0], result]}]},
        {"contents": [{"parts": [{"text": "And this?"}, {"fileData": {"fileUri": address}}]}]},
        plain | {"tools": [{"type": "mcp", "server_url": address}, {"type": "web_search_1", "name": "web_search"}]},
        plain | {"response_format": {"json_schema": {"schema": {"type": "array", "items": {"$ref": address}}}}},
        plain | {"logit_bias": {"5": 1}},
    ]
    traffic, _ = resolve(rows)
    assert "planted" not in str([arrival.body for arrival in traffic.arrivals])
    for notes in (traffic.notes, summarize(TraceSource(file=str(tmp_path / "log.jsonl")), None).notes):
        for said in ("4 of 7 requests have images", "1 of 7 requests have tools other", "a schema that", "logit_bias"):
            assert any(said in note for note in notes)


def test_a_replay_sends_the_logged_requests_while_their_file_is_there(resolve, tmp_path):
    rows = [{"timestamp": n, "prompt": f"number {n}" + " word" * n, "seed": n, "max_tokens": 2} for n in range(1, 500)]
    traffic, workload = resolve(rows[::-1])
    turns = turns_of(served.read_demand(workload, tmp_path, None, 0))
    real = RealTurns(traffic, workload, tmp_path, None).of(turns)
    assert [json.loads(turn.arrival.body)["seed"] for turn in real] == list(range(1, 500))

    resolve(rows)
    changed = RealTurns(traffic, workload, tmp_path, None)
    assert changed.of(turns) == turns
    assert "made up" in changed.notes[0]


def test_calls_for_embeddings_are_refused_as_such(resolve):
    with pytest.raises(InputError, match="a call for embeddings"):
        resolve([{"model": "m", "input": ["one", "two"], "usage": {"prompt_tokens": 2}}])


def test_too_much_text_is_replaced_by_its_lengths_and_prefixes(resolve, model, monkeypatch):
    monkeypatch.setattr(served, "_MOST_LOGGED_BYTES", 1000)
    traffic, _ = resolve(logged(50), model)
    assert {(arrival.text, arrival.input_tokens) for arrival in traffic.arrivals} == {(None, 200)}
    assert shared_fraction(traffic.arrivals) == pytest.approx(0.5, abs=0.05)


def test_text_beyond_what_is_tokenized_is_estimated_from_it(model, monkeypatch):
    monkeypatch.setattr(tokens, "_MOST_TOKENIZED_BYTES", 10)
    counter = tokens.TokenCounter(model)
    assert (counter.count([b"a " * 10]), counter.notes()) == ([10], [])
    assert counter.count([b"x" * 60]) == [30]
    assert "estimates" in counter.notes()[0]


def test_a_mix_is_served_in_its_proportions(model, tmp_path):
    mix = [{"input_tokens": 100, "weight": 7}, {"input_tokens": 900}]
    workload = Workload(requests=mix, rate="2/s", shared_prefix_tokens=80)
    traffic, resolved = resolve_traffic(workload, tmp_path, model, 0)
    assert (resolved, traffic.rate) == (workload, 2)
    assert {(arrival.gap, arrival.prefix) for arrival in traffic.arrivals} == {(None, ((0, 80),))}
    is_long = lengths(traffic.arrivals)[:, 0] == 900
    assert set(np.convolve(is_long, np.ones(48), "valid")) <= {4, 5, 6, 7, 8}  # 6 on average; 1 to 12 in a random order
    with pytest.raises(InputError, match="the model's context is 1,000"):
        resolve_traffic(Workload(input_tokens=1000, rate="2/s"), tmp_path, model, 0)


def test_the_example_is_what_its_script_writes(capsys):
    runpy.run_path(str(EXAMPLES / "make_requests.py"), run_name="__main__")
    assert capsys.readouterr().out == (EXAMPLES / "requests.jsonl").read_text()
    assert summarize(TraceSource(file=str(EXAMPLES / "requests.jsonl")), None).peak_rate == pytest.approx(2, abs=0.1)
