"""Generation and serving with the modules for GPUs, compiled for this machine's CPU."""

import random
from dataclasses import replace

import pytest

from compile_backends.iree import plans
from compile_backends.iree.runtime.engine import Engine
from compile_backends.iree.runtime.served import Batcher
from compile_backends.iree.runtime.settings import (
    MODULE_FILE,
    WEIGHTS_FILE,
    RuntimeSettings,
    SchedulerSettings,
)
from tests.support.iree import KEPT_BUILDS, backend_for, build, config_for, load_engine, on_cpu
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
    batcher, events = Batcher(engine, SchedulerSettings(96, None, True)), watched(engine)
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


def test_a_gpu_module_of_the_first_release_is_still_exported_and_served(tiny_llama, tmp_path):
    """It takes the five inputs that a CPU's module takes, so one of those stands in for it."""
    built = {"dtype": "fp32", "batch_size": 3, "block_seq_stride": 16, "attention": "plain"}
    stored = built | {"kv_dtype": "fp32", "tp_degree": 1, "projections": "separate", "layers": "shared"}
    stored |= {"use_streams": True, "async_allocations": True, "async_caching": True, "allocator": "default"}
    stored |= {"prefill_chunk": 0, "prefill_logits": "last", "sampling": "device"}
    workload = {"input_tokens": 24, "output_tokens": 8}
    cpu, gpu = backend_for(tiny_llama, workload=workload), backend_for(tiny_llama, device="mi300x", workload=workload)
    folders = build(cpu, cpu.build_steps(config_for(cpu, **built), cpu.probe()), tmp_path, cache=KEPT_BUILDS).folders

    (export := tmp_path / "export").mkdir()
    settings = gpu.write_deployment(stored, folders, export).settings
    assert plans.scheduler_settings(gpu.subject, stored | {"attention": "fused"}).attention_pairs  # it stores a mask
    runtime = replace(RuntimeSettings(**settings["runtime"]), driver="local-task", runtime_flags=[])
    engine = Engine(export / MODULE_FILE, export / WEIGHTS_FILE, runtime)
    jobs = [Job(TOKENS[:20], 8), Job(TOKENS[30:35], 12)]
    Batcher(engine, SchedulerSettings(**settings["scheduler"])).run(Queue(jobs))
    assert engine.settings.prompt_multiple == 16
    for job in jobs:
        assert_greedy(Oracle(tiny_llama), job.prompt, job.tokens)
