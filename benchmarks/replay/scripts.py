"""The scripted studies. Each function is one user's sitting at the command line."""

import json
import shlex
import sys
from pathlib import Path

from benchmarks.replay.readings import FAULTS

_VLLM = Path(__file__).parents[2] / "tests" / "stand_ins" / "vllm"
_TORCH = """from types import SimpleNamespace
card = SimpleNamespace(name="NVIDIA L4", total_memory=23 << 30)
cuda = SimpleNamespace(device_count=lambda: 1, is_available=lambda: True, get_device_properties=lambda _: card)
"""
_STUDY = {
    "name": "a",
    "model": "model",
    "backend": "recorded",
    "device": {"name": "recorded", "memory": "1GiB", "price": "2/h"},
    "workload": {"input_tokens": 16, "output_tokens": 8},
}
_GRID = _STUDY | {"sampler": "grid"}
_SERVED = _GRID | {
    "backend": {"name": "recorded", "scored_by": "server"},
    "workload": {"input_tokens": 16, "output_tokens": 8, "rate": "40/s"},
    "limits": {"time_to_first_token": "1s", "time_per_output_token": "40ms"},
}
_UNCONFIRMED = {"confirmation": {"rounds": 0}}


def _run(user, study, options="", **conditions):
    user.write(study)
    user.tuner(f"run study.yaml {options}", **conditions)
    user.tuner(f"show {study['name']} --json")


def _update(user, study, **conditions):
    user.write(study)
    user.tuner(f"resume {study['name']} --update study.yaml", **conditions)
    user.tuner(f"show {study['name']} --json")


def batches(user):
    """The default sampler, with a memory limit, a rule, scores by a step, and every form of output."""
    study = _STUDY | {"limits": {"memory": "600MiB"}, "rules": ["batch_size * tile <= 64"], "budget": {"trials": 12}}
    user.write(study)
    user.tuner("run study.yaml --dry-run")
    user.tuner("run study.yaml --dry-run --json")
    _run(user, study, noise=0.03)
    for form in ("", "--csv", "--definition", "--config yaml", "--config env"):
        user.tuner(f"show a {form}")
    user.tuner("list")
    user.tuner("list --json")
    user.tuner("logs a 1")
    user.report("report a")
    user.export("a")
    user.export("a", "--trial 0 --json")


def samplers(user):
    for sampler in ("tpe", "random"):
        _run(user, _STUDY | _UNCONFIRMED | {"name": sampler, "sampler": sampler, "seed": 3}, "--trials 6")
    _run(user, _STUDY | _UNCONFIRMED, "--time 40s")


def confirmation(user):
    tiles = _GRID | {"space": {"tile": [1, 2, 4, 5, 6, 8]}}
    _run(user, tiles | {"name": "noisy"}, noise=0.15)
    _run(user, tiles | {"name": "tied", "baseline": {"tile": 5}, "space": {"tile": [4, 6]}}, noise=0.05)
    _run(user, _GRID | {"name": "fragile", "space": {"tile": [1, 4], "fault": ["none", "later"]}})


def second_race(user):
    """A lucky leader, which also cuts the true winner short."""
    _run(user, _GRID | {"space": {"tile": [1, 2, 4, 8]}}, luck={"tile=2": 1.6})
    study = _GRID | {"name": "b", "baseline": {"tile": 4}, "space": {"batch_size": 2, "tile": [2, 8, 4, 1]}}
    _run(user, study, luck={"tile=2": 6})


def failures(user):
    faults = [fault for fault in FAULTS if fault != "driver"]  # which would end the study
    _run(user, _GRID | {"space": {"fault": ["none", *faults], "dtype": "fp8"}})
    user.tuner("show a")
    user.report("report a")
    user.export("a", "--trial 3")
    _run(user, _STUDY | {"name": "learns", "space": {"fault": ["none", "compile", "oom"], "tile": [1, 2, 4, 8]}})
    _run(user, _GRID | {"name": "broken", "space": {"tile": [5, 6]}}, fault="driver")
    user.tuner("resume broken --json")


def screening(user):
    """Illegal, duplicate, oversized and far slower configs, and a limit that nothing keeps."""
    study = _GRID | {"space": {"batch_size": [1, 8, 32], "tile": [3, 4, 16, 32]}, "baseline": {"batch_size": 8}}
    _run(user, study | {"limits": {"memory": "760MiB"}})
    user.tuner("show a")
    _run(user, study | _UNCONFIRMED | {"name": "unscreened", "limits": {"memory": "700MiB"}}, "--no-screen")
    _run(user, study | {"name": "hopeless", "limits": {"time_per_output_token": "1ms"}})
    user.export("hopeless")


def replicas(user):
    device = _STUDY["device"] | {"count": 2}
    _run(user, _GRID | {"device": device, "space": {"tp_degree": [1, 2], "batch_size": [1, 20]}})
    user.export("a")


def disturbance(user):
    study = _GRID | {"space": {"tile": [1, 2, 4, 5, 6, 8], "batch_size": [1, 2]}}
    _run(user, study | {"name": "brief"}, disturbed=[1, 2, 15])
    _run(user, study | {"name": "lasting"}, disturbed=range(3, 1000))
    _run(user, study | {"name": "drifting"}, slowed=range(5, 14))
    user.export("lasting")
    user.tuner("resume lasting --json")


def quality(user):
    study = _GRID | {"space": {"dtype": ["fp16", "fp8", "nf4"]}}
    unscored = study | {"backend": {"name": "recorded", "scored_by": "nobody"}}
    _run(user, study)
    _update(user, study | {"limits": {"perplexity_increase": "20%"}})
    _update(user, study | {"limits": {"perplexity_increase": "1%"}})
    _run(user, study | {"name": "given", "quality": {"reference_perplexity": 11.2}})
    _run(user, unscored | {"name": "unscored"})
    _update(user, unscored | {"name": "unscored", "limits": {"perplexity_increase": None}})
    user.export("unscored")


def served(user):
    """Scores by the server, with a lossy baseline that must wait for its reference."""
    study = _SERVED | {
        "space": {"dtype": ["fp16", "fp8", "nf4"], "batch_size": [1, 4, 16]},
        "baseline": {"dtype": "fp8"},
    }
    _run(user, study, noise=0.04)
    user.tuner("show a")
    user.tuner("show a --csv")
    user.report("report a")
    user.export("a")
    user.tuner("check a")
    user.tuner("check a --json", perplexity=1.2)
    _update(user, study | {"workload": study["workload"] | {"rate": "400/s"}})
    _update(user, study | {"limits": {"time_to_first_token": "200ms"}})
    _update(user, study)
    faults = {"dtype": ["fp16", "fp8"], "fault": ["none", "crash", "score", "nan"]}
    _run(user, _SERVED | _UNCONFIRMED | {"name": "faulty", "space": faults})


def traced(user):
    rows = [
        {"timestamp": 1_750_000_000 + n // 3, "input_tokens": 8 + n % 40, "output_tokens": 2 + n % 9} for n in range(90)
    ]
    Path("log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    user.tuner("workload log.jsonl")
    _run(user, _SERVED | {"workload": {"trace": "log.jsonl"}, "sampler": "frugal"}, "--trials 6", disturbed=[2])
    user.export("a")


def resume(user):
    _run(user, _STUDY, "--trials 6", interrupted=3)
    user.tuner("list")
    user.tuner("resume a", interrupted=5)
    user.look_at("a")
    user.tuner("resume a")
    user.tuner("resume a --trials 8 --json")
    Path("release").write_text("2.0")
    user.tuner("resume a --trials 9")
    user.tuner("resume a --trials 9 --force")
    user.look_at("a")
    _run(user, _GRID | {"name": "built", "space": {"tile": [1, 2], "fault": ["none", "compile"]}}, "--compile-only")
    user.tuner("resume built --no-compile --json")


def updates(user):
    study = _GRID | {"space": {"batch_size": [1, 4, 8], "tile": [1, 4]}, "limits": {"memory": "650MiB"}}
    _run(user, study)
    _update(user, study)
    _update(user, study | {"limits": {"memory": "900MiB"}})
    _update(user, study | {"limits": {"time_per_output_token": "20ms"}})
    _update(user, study | {"space": {"batch_size": [1, 2], "tile": [1, 4]}, "rules": ["tile != 4 or batch_size > 1"]})
    _update(user, study | {"baseline": {"tile": 2, "batch_size": 2}})
    _update(user, study)
    _update(user, study | {"workload": {"input_tokens": 32, "output_tokens": 8}})
    user.tuner("show a")
    user.report("report a")
    user.export("a")


def warm_start(user):
    """`--from` and `compare`."""
    _run(user, _STUDY, "--trials 8")
    longer = _STUDY | {"name": "longer", "workload": {"input_tokens": 64, "output_tokens": 8}}
    _run(user, longer, "--from a --trials 4", speed=0.8)
    smaller = _STUDY | {"name": "smaller", "device": {"name": "small", "memory": "512MiB", "price": "1/h"}}
    _run(user, smaller, "--from a --trials 4", speed=0.6)
    Path("release").write_text("2.0")
    _run(user, _STUDY | {"name": "newer"}, "--from a --trials 3", speed=1.1)
    _run(user, _SERVED | {"name": "served", "space": {"tile": [1, 4]}})
    for names in ("a newer", "a longer smaller", "a served"):
        user.tuner(f"compare {names}")
        user.tuner(f"compare {names} --json")
    user.report("compare a newer smaller")


def check(user):
    _run(user, _GRID | {"space": {"dtype": ["fp16", "fp8"], "tile": [1, 4]}}, noise=0.02)
    for form in ("", "--json"):
        user.tuner(f"check a {form}", noise=0.02)
        user.tuner(f"check a {form}", speed=0.7)
        user.tuner(f"check a {form}", speed=0.9, noise=0.08)
        user.tuner(f"check a {form}", speed=0.7, disturbed=range(1000))
        user.tuner(f"check a {form}", fault="crash")
        user.tuner(f"check a {form}", fault="driver")
    Path("release").write_text("2.0")
    user.tuner("check a --tolerance 2%", speed=0.95)
    user.tuner("check a --json", speed=1.3)


def own_commands(user):
    """The backends `command` and `server`."""
    compile_ = ["true", "compile", "--dtype={dtype}", "--out={artifact}"]
    knobs = ["--dtype={dtype}", "--batch_size={slots}"]
    study = {"sampler": "grid", "space": {"dtype": ["fp16", "fp8", "nf4"], "slots": [1, 4], "env": {"NOTE": "a b"}}}
    command = {"name": "command", "compile": compile_, "run": ["true", "run", *knobs]}
    _run(user, study | {"name": "command", "backend": command})
    user.export("command")
    user.tuner("check command")
    server = {"name": "server", "compile": compile_, "serve": ["true", *knobs, "--host={host}", "--port={port}"]}
    study |= {"name": "server", "backend": server | {"api_key_variable": "SERVER_KEY"}, "workload": _SERVED["workload"]}
    _run(user, study | {"limits": _SERVED["limits"]})
    _update(user, study | {"limits": _SERVED["limits"] | {"perplexity_increase": None}})
    user.export("server")


def vllm(user):
    (information := Path("env/vllm-0.dist-info")).mkdir(parents=True)
    (information / "METADATA").write_text("Name: vllm\nVersion: 0.32.0\n")
    Path("env/torch.py").write_text(_TORCH)
    path = shlex.quote(f"{Path.cwd()}/env:{_VLLM}")
    (python := Path("env/python").absolute()).write_text(
        f'#!/bin/sh\nPYTHONPATH={path} exec {sys.executable} -S "$@"\n'
    )
    python.chmod(0o755)
    study = _SERVED | {"backend": {"name": "vllm", "python": str(python)}, "device": "l4"}
    _run(user, study | {"space": {"dtype": ["fp16", "fp8"], "batch_size": [2, 8]}, "baseline": {"batch_size": 2}})
    user.tuner("show a --config yaml")
    user.export("a")
    user.tuner("check a")


SCRIPTS = {
    script.__name__: script
    for script in (
        *(batches, samplers, confirmation, second_race, failures, screening, replicas, disturbance, quality),
        *(served, traced, resume, updates, warm_start, check, own_commands, vllm),
    )
}
