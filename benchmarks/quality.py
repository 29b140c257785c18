"""Whether the gate on replies catches planted damage, and lets harmless changes pass, on a real model.

    python -m benchmarks.quality FOLDER

SmolLM2-135M-Instruct runs on our own server. Each variant answers six sets of 16 prompts that have none in common, and
a damaged one the first two. One prompt of each set has over 1,000 tokens. A run is one set of one variant, judged by
the default limit against the fp16 model. Each is judged again with its log-probabilities withheld.

Q8_0 and 2-bit weights are the checkpoint's matrices, rounded in blocks of 32. The faults of the cache, the parser and
the load are made by a proxy. FOLDER keeps the checkpoints and the answers, so a second call only judges.
"""

import argparse
import contextlib
import itertools
import json
import os
import pickle
import random
import shutil
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import ml_dtypes  # noqa: F401  # it lets numpy read bf16
import numpy as np
from safetensors.numpy import load_file, save_file

from benchmarks.direct import Direct
from search_spaces.exam import Exam, ExamRequest, Question
from search_spaces.model.source import find_model
from storage.trials import Trial
from tests.support.facts import measurement
from tuner.measure.traffic.command import reserved_port
from tuner.measure.traffic.exam import examine
from tuner.measure.traffic.http import Endpoint
from tuner.search.ledger import Ledger

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_WORKLOAD = {"input_tokens": 1250, "output_tokens": 200, "rate": "1/s"}
_KNOBS = {"weight_layout": "panels", "batch_size": 16}
_SETS, _DAMAGED_SETS = 6, 2
_TOPICS = (
    *("bees", "volcanoes", "chess", "bread", "the Moon", "trains", "jazz", "vaccines", "Rome", "taxes", "whales"),
    *("Python", "coffee", "glaciers", "football", "bridges", "sleep", "the printing press"),
)
_ASKS = ("Tell me about {}.", "Write a poem about {}.", "List three facts about {}.", "Why do people care about {}?")
_CITIES = ("Oslo", "Lima", "Cairo", "Perth", "Quito", "Delhi")
_UNIT = {"type": "string", "enum": ["celsius", "fahrenheit"]}
_PLACE = {"type": "object", "properties": {"city": {"enum": _CITIES}, "unit": _UNIT}, "required": ["city", "unit"]}
_TOOL = {"type": "function", "function": {"name": "weather", "parameters": _PLACE | {"additionalProperties": False}}}


@dataclass(frozen=True)
class Variant:
    knobs: dict = field(default_factory=dict)
    checkpoint: str | None = None
    fault: str | None = None
    at_once: int = 16


HARMLESS = {
    "batch 4": Variant({"batch_size": 4}, at_once=4),
    "batch 16": Variant(),
    "batch 32, full": Variant({"batch_size": 32}, at_once=32),
    "prompts in chunks of 32": Variant({"prefill_chunk": 32}),
    "prompts whole": Variant({"prefill_chunk": 0}),
    "one thread": Variant({"num_cores": 1}),
    "Q8_0": Variant(checkpoint="q8_0"),
    "Q8_0, batch 8, chunks of 64": Variant({"batch_size": 8, "prefill_chunk": 64}, "q8_0", at_once=8),
    "our int8": Variant({"dtype": "int8", "activations": "fp32"}),
    "our int8, with int8 activations": Variant({"dtype": "int8", "activations": "int8"}),
}
DAMAGED = {
    "a wrong chat template": Variant(checkpoint="template"),
    "a wrong RoPE base": Variant(checkpoint="rope"),
    "2-bit weights": Variant(checkpoint="two_bits"),
    "a cache ruined past 1,000 tokens": Variant(fault="cache"),
    "a broken tool parser": Variant(fault="parser"),
    "garbage only under load": Variant(fault="load"),
}


def question_sets():
    chance = random.Random(0)
    texts = [ask.format(topic) for topic, ask in itertools.product(_TOPICS, _ASKS)]
    chance.shuffle(texts)
    for number in range(_SETS):
        facts = [f"The {chance.choice(_TOPICS)} book is on shelf {chance.randrange(10)}." for _ in range(130)]
        long = f"{' '.join(facts)} The spare key is in {_CITIES[number]}. Where is the spare key?"
        asks = [f"What is the weather in {_CITIES[number]} {when}?" for when in ("today", "at night", "on Monday")]
        calls = [_question(text, 200, 64, tools=[_TOOL], tool_choice="required") for text in asks]
        yield (*(_question(text, 40, 32) for text in texts[number::_SETS]), *calls, _question(long, 1200, 32))


def _question(text, input_tokens, reply_tokens, **more):
    return Question(
        (json.dumps({"messages": [{"role": "user", "content": text}], **more}),), input_tokens, reply_tokens
    )


def altered_checkpoint(kind, folder):
    if not (changed := folder / kind).exists():
        shutil.copytree(find_model(MODEL, Path()).folder(), draft := folder / "draft", dirs_exist_ok=True)
        for file in draft.iterdir():
            file.chmod(0o644)
        if kind == "rope":
            _edit(draft / "config.json", rope_theta=10_000)
        elif kind == "template":  # Llama 2's, in place of ChatML
            turns = "{% for each in messages %}[INST] {{ each.content }} [/INST]{% endfor %}"
            _edit(draft / "tokenizer_config.json", chat_template=turns)
        else:
            tensors = load_file(weights := draft / "model.safetensors")
            save_file({name: _rounded(each, kind) for name, each in tensors.items()}, weights)
        draft.rename(changed)
    return str(changed.absolute())


def _edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def _rounded(tensor, kind):
    if tensor.ndim < 2:
        return tensor.astype(np.float16)
    blocks = tensor.astype(np.float32).reshape(-1, 32)
    if kind == "q8_0":
        low, step = 0, np.abs(blocks).max(axis=1, keepdims=True) / 127
    else:
        low, step = blocks.min(axis=1, keepdims=True), np.ptp(blocks, axis=1, keepdims=True) / 3
    levels = np.round((blocks - low) / np.maximum(step, 1e-12))
    return (low + levels * step).reshape(tensor.shape).astype(np.float16)


@contextlib.contextmanager
def serving(direct):
    folders = direct.build().folders
    with reserved_port() as port, tempfile.TemporaryDirectory() as scratch:
        server = direct.problem.backend.server(direct.config, folders, port, Path(scratch))
        variables = {name: value for name, value in {**os.environ, **server.variables}.items() if value is not None}
        with subprocess.Popen(server.arguments, env=variables, cwd=server.folder, stderr=subprocess.DEVNULL) as process:
            try:
                while Endpoint(port).fetch(server.ready_path)[0] != 200:
                    assert process.poll() is None, "the server has exited"
                    time.sleep(0.2)
                yield Endpoint(port)
            finally:
                process.terminate()


class _Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(*self.server.endpoint.fetch(self.path))

    def do_POST(self):
        body, fault = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.fault
        self.server.in_flight.add(self)
        words = body["messages"][-1]["content"].split()
        if fault == "cache":  # what follows the first 1,000 tokens is read as noise
            kept = 740
            words[kept:] = random.Random(0).choices(words[:kept], k=len(words[kept:]))
        elif fault == "load" and len(self.server.in_flight) > 8:  # it gets another request's cache
            words = self.server.latest
        self.server.latest = body["messages"][-1]["content"].split()
        body["messages"][-1]["content"] = " ".join(words)
        status, reply = self.server.endpoint.fetch(self.path, body, 600)
        self.server.in_flight.remove(self)
        self._send(status, reply.replace(b'\\"', b"'") if fault == "parser" and "tools" in body else reply)

    def _send(self, status, reply):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def with_fault(endpoint, fault):
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), _Proxy) as proxy:
        proxy.endpoint, proxy.fault, proxy.in_flight = endpoint, fault, set()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield Endpoint(proxy.server_port) if fault else endpoint
        proxy.shutdown()


def _direct(variant, folder):
    model = altered_checkpoint(variant.checkpoint, folder) if variant.checkpoint else MODEL
    return Direct.of(_KNOBS | variant.knobs, model=model, workload=_WORKLOAD)


def exams(name, variant, sets, folder):
    if not (file := folder / f"{name}.pickle").exists():
        with serving(_direct(variant, folder)) as server, with_fault(server, variant.fault) as endpoint:
            taken = [examine(endpoint, ExamRequest(questions, variant.at_once, 3600)) for questions in sets]
        file.write_bytes(pickle.dumps(taken))
    return pickle.loads(file.read_bytes())


def judged(problem, knobs, questions, reference, exam):
    """The verdict on the second trial of a study whose first is the reference."""
    ledger = Ledger(replace(problem, record=problem.record.updated(questions=questions)), [], lambda _: None)
    for number, each in enumerate([reference, exam]):
        ledger.add(Trial(number=number, config=problem.record.baseline | (knobs if number else {})))
        ledger.end(number, measurement(throughput=1, perplexity_increase=0, exam=each))
    return ledger.trials[1]


def _without_logprobs(exam):
    return Exam(answers=tuple(replace(answer, tokens=(), likeliest=()) for answer in exam.answers))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder).mkdir(exist_ok=True)
    sets, problem = list(question_sets()), _direct(Variant(), folder).problem
    references = exams("reference", Variant(at_once=1), sets, folder)
    assert not [answer.error for exam in references for answer in exam.answers if answer.error]
    for name, variant in (HARMLESS | DAMAGED).items():
        taken = exams(name, variant, sets[:_DAMAGED_SETS] if name in DAMAGED else sets, folder)
        runs = list(zip(sets, references, taken, strict=False))
        seen = [judged(problem, variant.knobs, *run) for run in runs]
        blind = [judged(problem, variant.knobs, questions, *map(_without_logprobs, pair)) for questions, *pair in runs]
        refused, refused_blind = (sum(trial.outcome != "ok" for trial in each) for each in (seen, blind))
        print(
            f"{name}: {refused} of {len(runs)} refused, and {refused_blind} without log-probabilities;",
            f"divergence {min(t.divergence for t in seen):.2g} to {max(t.divergence for t in seen):.2g},",
            f"agreement {min(t.agreement for t in seen):.1%} to {max(t.agreement for t in seen):.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
