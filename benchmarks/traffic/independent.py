"""An export under guidellm at 90% of its capacity, and our client's latencies beside guidellm's.

python -m benchmarks.traffic.independent EXPORT --capacity 3.2 --guidellm path/to/guidellm      about 3 minutes

Our client repeats guidellm's prompts at the times that it sent them, to a new server. The requests are the first of
the trace's sample, not a stretch that we found typical. Written for guidellm 0.8, in an environment of its own.
A client that takes CPU from the server slows it, so each client is also set against the server's own clock.
"""

import contextlib
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.traffic.exports import parser_with_traffic, server_of, traffic_of
from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import ApiCall
from tuner.measure.traffic.client import HttpClient
from tuner.measure.traffic.command import reserved_port
from tuner.measure.traffic.http import Endpoint
from tuner.measure.traffic.loads import LoadResult
from tuner.measure.traffic.prompts import PromptMaker
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.server_process import ServerProcess
from tuner.measure.traffic.warm_up import connect, prove_longest_fits

Timetable = list[tuple[float, Arrival]]  # each arrival has its text
_WARM_UP, _WARM_UP_SECONDS = Arrival(2, 2, text="warm up"), 15  # guidellm is seconds late with its first request


def timetable(request: TrafficRequest, rate: float, seconds: float) -> Timetable:
    arrivals = list(itertools.islice(itertools.cycle(request.arrivals), round(rate * seconds)))
    generator, prompts = random.Random(0), PromptMaker(request.arrivals, None, seed=0)
    gaps = [generator.expovariate(1) if arrival.gap is None else arrival.gap for arrival in arrivals]
    times = itertools.accumulate(gap * seconds / sum(gaps) for gap in gaps)
    return [(at, replace(arrival, text=prompts.make(arrival))) for at, arrival in zip(times, arrivals, strict=True)]


@contextlib.contextmanager
def serving(export: Path, request: TrafficRequest) -> Iterator[tuple[HttpClient, int]]:
    with reserved_port() as port:
        server = server_of(export, port)
        with ServerProcess(["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh", *map(str, server.arguments)]) as process:
            client, _ = connect(Endpoint(port), server.ready_path, None, request, process)
            prove_longest_fits(client, request)
            yield client, port


def by_us(client: HttpClient, table: Timetable) -> list[ApiCall]:
    started, calls = client.now(), []
    for at, arrival in table:
        while client.now() < started + at:
            client.wait(started + at)
        calls.append(client.send(arrival, started + at))
    while client.in_flight:
        client.wait(client.now() + 1)
    return calls


def by_guidellm(program: str, model: str, port: int, table: Timetable) -> list[ApiCall]:
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            {"prompt": arrival.text, "output_tokens_count": arrival.output_tokens, "relative_timestamp": at}
            for at, arrival in [(0.0, _WARM_UP), *((at + _WARM_UP_SECONDS, arrival) for at, arrival in table)]
        ]
        Path(folder, "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
        options = {
            "--backend": f"kind=openai_http,target=http://127.0.0.1:{port},request_format=/v1/completions,model=any",
            "--profile": "kind=replay,schedule_turn=timestamp",
            "--data": "kind=json_file,path=data.jsonl",
            "--tokenizer": f"kind=huggingface_auto,model={model}",
            "--constraint": f"kind=max_requests,count={len(rows)}",
            "--output": "kind=json,path=result.json",
        }
        variables = {"GUIDELLM__MAX_WORKER_PROCESSES": "1", "HF_HUB_OFFLINE": "1"}  # it shares the server's cores
        command = [program, "run", "--disable-console", *itertools.chain(*options.items())]
        subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, timeout=table[-1][0] + 300)
        requests = json.loads(Path(folder, "result.json").read_text())["benchmarks"][0]["requests"]
    calls, arrivals = [], {arrival.text: arrival for _, arrival in table}
    for each in requests["successful"]:
        times, arrival = each["info"]["timings"], arrivals.get(json.loads(each["request_args"])["body"]["prompt"])
        if not arrival:
            continue
        moments = ("request_start", "request_start", "first_token_iteration", "last_token_iteration")
        error = "a short reply" if each["output_tokens"] < arrival.output_tokens else None
        calls.append(ApiCall(arrival, *map(times.get, moments), tokens=each["output_tokens"], ended=True, error=error))
    return calls + [ApiCall(table[0][1], 0, 0, ended=True, error="no reply")] * (len(table) - len(calls))


def figures(calls: list[ApiCall], request: TrafficRequest) -> dict[str, float]:
    reading, good = LoadResult.of(calls, 0, request, 0), [call for call in calls if not call.error]
    return {
        "Attainment": reading.attainment,
        "First token, median (s)": statistics.median(call.time_to_first_token for call in good),
        "First token, 95% (s)": reading.time_to_first_token,
        "Each token, median (s)": statistics.median(call.time_per_output_token or 0 for call in good),
        "Each token, 95% (s)": reading.time_per_output_token,
    }


def server_seconds(port: int) -> list[float]:
    """The server's running totals of the time to the first token, and of the time for each token."""
    text = Endpoint(port).fetch("/metrics")[1].decode()
    return [float(re.findall(rf"{name}\w*_sum (\S+)", text)[0]) for name in ("to_first_token", "per_output_token")]


def against_server(client: str, calls: list[ApiCall], before: list[float], after: list[float]) -> str:
    good = [call for call in calls if not call.error]
    totals = sum(call.time_to_first_token for call in good), sum(call.time_per_output_token or 0 for call in good)
    first, each = (f"{own / (end - start) - 1:+.1%}" for own, start, end in zip(totals, before, after, strict=True))
    return f"{client} against the server's own clock, in the mean: first token {first}, each token {each}."


def main() -> None:
    parser = parser_with_traffic(__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--capacity", type=float, required=True, help="requests a second, as the study reported")
    parser.add_argument("--guidellm", default="guidellm")
    parser.add_argument("--seconds", type=float, default=60, help="of load from each client")
    options = parser.parse_args()
    request, _ = traffic_of(options)
    table = timetable(request, 0.9 * options.capacity, options.seconds)
    with serving(options.export, request) as (_, port):
        before, calls = server_seconds(port), by_guidellm(options.guidellm, options.model, port, table)
        print(against_server("guidellm", calls, before, server_seconds(port)))
    sent = sorted((call for call in calls if call.sent), key=lambda call: call.sent)
    theirs, replay = figures(calls, request), [(call.sent - sent[0].sent, call.arrival) for call in sent]
    with serving(options.export, request) as (client, port):
        before, calls = server_seconds(port), by_us(client, replay)
        print(against_server("Our client", calls, before, server_seconds(port)))
    ours = figures(calls, request)
    print(f"guidellm sent {len(replay)} of {len(table)} requests, at {len(replay) / replay[-1][0]:.2f} a second.")
    print("| | guidellm | Our client | Difference |\n|---|---|---|---|")
    for name, value in theirs.items():
        print(f"| {name} | {value:.4f} | {ours[name]:.4f} | {ours[name] / (value or 1) - 1:+.1%} |")
    print("Under guidellm the limits were", "kept." if theirs["Attainment"] >= request.attainment else "BROKEN.")


if __name__ == "__main__":
    main()
