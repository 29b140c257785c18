"""Time and memory of reading a large, unsorted trace in each form: `python -m benchmarks.traces [--rows N]`.

A million rows without a tokenizer, on one core of a busy machine:

    Form             File     CPU time  Peak memory
    Azure            33 MiB   5 s       138 MiB
    Mooncake         166 MiB  15 s      219 MiB
    OpenAI requests  615 MiB  22 s      207 MiB
    ShareGPT         508 MiB  15 s      228 MiB
"""

import argparse
import json
import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

from search_spaces.workload import Workload
from tuner.traces.served import resolve_traffic

_WEEK = 7 * 86400
_SYSTEM = "You answer the questions of a shop's customers, briefly and politely. " * 4


def _azure(draw: random.Random, number: int) -> str:
    moment = datetime(2024, 5, 1) + timedelta(seconds=draw.uniform(0, _WEEK))
    header = "" if number else "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    return f"{header}{moment},{draw.randint(1, 4000)},{draw.randint(1, 500)}\n"


def _mooncake(draw: random.Random, number: int) -> str:
    ids = [0, *range(number // 2 * 20 + 1, number // 2 * 20 + draw.randint(2, 20))]
    lengths = {"input_length": 512 * len(ids) - 100, "output_length": draw.randint(1, 500)}
    return json.dumps({"timestamp": draw.randrange(_WEEK * 1000), **lengths, "hash_ids": ids}) + "\n"


def _openai(draw: random.Random, number: int) -> str:
    messages = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": f"Where is order {number}? " * 8}]
    usage = {"prompt_tokens": 140, "completion_tokens": draw.randint(1, 500)}
    return (
        json.dumps({"created": 1.7e9 + draw.uniform(0, _WEEK), "body": {"messages": messages}, "usage": usage}) + "\n"
    )


def _sharegpt(draw: random.Random, number: int) -> str:
    turns = [{"from": role, "value": f"Turn {number}. " * draw.randint(5, 30)} for role in ("human", "gpt")]
    return ("," if number else "[") + json.dumps({"conversations": turns})


def _read(path: Path) -> tuple[float, int]:
    """Returns the CPU seconds and the peak KiB of this process."""
    started = time.process_time()
    resolve_traffic(Workload(trace=path.name), path.parent, None, seed=0)
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    forms = {"azure": _azure, "mooncake": _mooncake, "openai": _openai, "sharegpt": _sharegpt}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--forms", nargs="+", choices=forms, default=list(forms))
    arguments = parser.parse_args()
    for name in arguments.forms:
        with tempfile.TemporaryDirectory() as folder:
            path, draw = Path(folder, name), random.Random(0)
            with path.open("w") as file:
                file.writelines(forms[name](draw, number) for number in range(arguments.rows))
                file.write("]" if name == "sharegpt" else "")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                seconds, peak = fresh.submit(_read, path).result()
            print(f"{name}: {path.stat().st_size >> 20} MiB read in {seconds:.1f} CPU seconds, peak {peak >> 10} MiB")


if __name__ == "__main__":
    main()
