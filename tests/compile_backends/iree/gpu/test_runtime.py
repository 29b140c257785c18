"""Generation and serving with the modules for GPUs, compiled for this machine's CPU."""

import random

import pytest

from compile_backends.iree.runtime.served import ContinuousBatcher
from compile_backends.iree.runtime.settings import (
    SchedulerSettings,
)
from tests.support.iree import backend_for, load_engine, on_cpu
from tests.support.jobs import Job, Queue
from tests.support.oracle import Oracle

TOKENS = random.Random(0).choices(range(256), k=200)


def engine_for(model, folder, context, **knobs):
    gpu = backend_for(model, device="mi300x", workload={"input_tokens": context - 8, "output_tokens": 8})
    return load_engine(*on_cpu(gpu, batch_size=4, context_bucket=32, **knobs), folder)


def assert_greedy(oracle, prompt, tokens):
    """Each token is the oracle's likeliest, or as likely within the error of fp16."""
    logits = oracle.logits(prompt + tokens[:-1])[len(prompt) - 1 :]
    assert (logits.max(axis=1) - logits[range(len(tokens)), tokens]).max() < 0.03


def watched(engine):
    """Records the uploads, the calls, and the moments at which the host reads a download."""
    events, model = [], engine.model
    upload, call, start_download = model.to_device, model.call, model.start_download

    def noted(name, function):
        return lambda *arguments: events.append(name or arguments[0]) or function(*arguments)

    model.to_device, model.call = noted("upload", upload), noted(None, call)
    model.start_download = lambda *arguments: noted("read", start_download(*arguments))
    return events


@pytest.mark.parametrize(("sampling", "uploads"), [("device", 3), ("host", 69)])
def test_a_step_uploads_once_at_most_and_greedy_steps_are_queued_before_the_last_is_read(
    tiny_llama, tmp_path, sampling, uploads
):
    engine = engine_for(tiny_llama, tmp_path, 128, sampling=sampling)
    events, prompts, lengths = watched(engine), [TOKENS[:30], TOKENS[40:45], TOKENS[50:100]], [70, 9, 70]
    replies = [[] for _ in prompts]
    for tokens in engine.generate(prompts, lengths):
        for number, token in tokens.items():
            replies[number].append(token)
    assert list(map(len, replies)) == lengths
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_greedy(Oracle(tiny_llama), prompt, reply)

    decoding = events[events.index("read", len(events) - events[::-1].index("prefill")) + 1 :]
    assert decoding.count("decode") == 69
    assert decoding.count("upload") == uploads  # greedily: at the start, when one has finished, and for more pages
    assert (decoding[: decoding.index("read")].count("decode") == 2) == (sampling == "device")


class Stopping(Job):
    """Ends without warning, as at a stop string."""

    @property
    def finished(self):
        return len(self.tokens) == 7


def test_the_server_runs_ahead_through_stops_reuse_preemption_and_sampling(tiny_llama, tmp_path):
    engine = engine_for(tiny_llama, tmp_path, 64)
    batcher, events = ContinuousBatcher(engine, SchedulerSettings(96, None, True)), watched(engine)
    jobs = [
        Job(TOKENS[:33], 70),
        Stopping(TOKENS[:40], 50),
        Job(TOKENS[60:65], 90),
        Job(TOKENS[100:120], 80),
        Job(TOKENS[:150], 20),
        Job([7], 5, sampler=lambda logits: int(logits.argmax())),
    ]
    batcher.run(Queue(steady := [Job([1, 2], 40), Job(TOKENS[170:190], 40)]))
    assert (events.count("decode"), events.count("upload")) == (39, 3)  # the prompts, their last rows, and one table
    batcher.run(Queue(jobs))
    assert jobs[1].reused_tokens == 32
    assert batcher.cache_use().preemptions > 0
    assert batcher.cache_use().fraction == 0
    oracle = Oracle(tiny_llama)
    for job in steady + jobs:
        assert job.finished
        assert_greedy(oracle, job.prompt, job.tokens)
