import gzip
import json
import random
import re
from datetime import datetime, timedelta

import pytest

from search_spaces.errors import InputError
from tuner.traces import prefixes, records
from tuner.traces.summary import Lengths

START = datetime(2024, 5, 13, 23, 59)
ROWS = [(0, 1313, 44), (30, 20, 109), (45, 879, 1055), (1200, 91, 16), (1500, 400, 16)]  # seconds, input, output
AZURE, BURST = "TIMESTAMP,ContextTokens,GeneratedTokens", "Timestamp,Request tokens,Response tokens"
SECRET = "my private question"


def dated(form="%Y-%m-%d %H:%M:%S.%f0"):
    return lambda seconds: (START + timedelta(seconds=seconds)).strftime(form)


def table(header=AZURE, time=None, count=str, delimiter=",", rows=ROWS):
    cells = [header.split(","), *([(time or dated())(at), count(i), count(o)] for at, i, o in rows)]
    return "".join(delimiter.join(row) + "\n" for row in cells)


def lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


def user(text):
    return [{"role": "user", "content": text}]


def usage(prompt, reply):
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": reply}}


MOONCAKE = [{"timestamp": at * 1000, "input_length": i, "output_length": o, "hash_ids": []} for at, i, o in ROWS]
UNIX = 1_700_000_000
SAME_REQUESTS = {
    "azure": table(),
    "windows": "\ufeff" + table().replace("\n", "\r\n"),
    "powershell": table().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lines(MOONCAKE).encode("utf-16-le"),
    "old mac": table().replace("\n", "\r"),
    "title and empty rows": "Requests, May\n\n" + table(AZURE.lower()).replace("\n", "\n,,\n"),
    "two files joined": table(rows=ROWS[:2]) + table(rows=ROWS[2:]),
    "pasted": f"```csv\n{table()}```\n",
    "unsorted": table(rows=ROWS[::-1]),
    "german": table(time=dated("%d.%m.%Y %H:%M:%S,%f"), count=lambda n: f"{n:,}".replace(",", "."), delimiter=";"),
    "american": table(time=dated("%m/%d/%y %I:%M:%S %p"), count=lambda n: f'"{n:,}"'),
    "month names": table(time=dated("%d %b %Y %H:%M:%S"), count="{:.1f}".format, delimiter="\t"),
    "time zones": table(time=lambda at: dated("%FT%T+01:00")(at + 3600) if at % 2 else dated("%FT%TZ")(at)),
    "spreadsheet days": table(time=lambda at: repr(45425.5 + at / 86400)),
    "burstgpt": table(BURST, lambda at: str(at + 5)),
    "decimal commas": table(BURST, lambda at: f"{at},125", delimiter=";"),
    "mooncake": lines(MOONCAKE),
    "mooncake as an array": json.dumps(MOONCAKE),
    "mooncake through jq": "\n".join(json.dumps(row, indent=2) for row in MOONCAKE),
    "bare log": lines({"created": UNIX + at, "messages": user("hi"), **usage(i, o)} for at, i, o in ROWS),
    "log under body": lines(
        {"Timestamp": (UNIX + at) * 1000, "body": json.dumps({"prompt": "hi"}), "response": {"body": usage(i, o)}}
        for at, i, o in ROWS
    ),
    "token ids": lines({"time": dated()(at), "body": {"prompt": [7] * i, "max_tokens": o}} for at, i, o in ROWS),
}


@pytest.mark.parametrize("content", SAME_REQUESTS.values(), ids=SAME_REQUESTS)
def test_every_form_and_spelling_gives_the_same_requests(read, content):
    summary = read(content)
    assert (summary.requests, summary.skipped) == (5, 0)
    assert (summary.input_tokens, summary.output_tokens) == (Lengths(400, 1313, 1313), Lengths(44, 1055, 1055))
    assert (summary.mean_rate, summary.peak_rate) == pytest.approx((4 / 1500, 3 / 60))


def test_a_gzipped_trace_is_read(read):
    assert read(gzip.compress(table().encode(), mtime=0), "trace.csv.gz") == read(table())


def test_the_busiest_minute_may_start_at_any_time(read):
    times = [0, *range(100, 140), 600]
    assert read(table(BURST, str, rows=[(at, 5, 5) for at in times])).peak_rate == pytest.approx(40 / 60)


@pytest.mark.parametrize("seconds", [10, 600])
def test_steady_traffic_peaks_at_its_mean(read, seconds):
    summary = read(table(BURST, str, rows=[(n / 10, 5, 5) for n in range(seconds * 10)]))
    assert (summary.mean_rate, summary.peak_rate) == pytest.approx((10, 10))


def test_skipped_rows_are_counted_by_cause(read):
    summary = read(table(BURST, str) + "7,50,0\n8,60,0\n9,many,3\nnoon,1,1\n9,1,1,1\n9,-4,1\n9,4\n")
    assert (summary.requests, summary.skipped) == (5, 7)
    assert [(each.rows, each.first_line) for each in summary.skipped_because] == [
        (2, 7),
        *((1, n) for n in range(9, 14)),
    ]
    assert "Skipped 2 rows like the one on line 7: it has no output tokens" in summary.notes[0]


def test_a_row_of_totals_is_no_request(read):
    assert read("Model,Request tokens,Response tokens\na,1,2\nb,3,4\nTotal,4,6\n").requests == 2


def test_equal_block_ids_are_shared_only_after_equal_ones(read):
    rows = [(1100, [1, 2, 3]), (1024, [1, 2]), (1024, [9, 2]), (600, [1, 4])]
    summary = read(lines({"input_length": n, "output_length": 1, "hash_ids": ids} for n, ids in rows))
    assert summary.shared_prefix_fraction == pytest.approx((1024 + 512) / 3748, abs=1e-4)
    assert (summary.mean_rate, summary.peak_rate) == (None, None)


def test_smaller_blocks_are_recognized(read):
    rows = [(40, [1, 2, 3]), (64, [1, 2, 4, 5])]
    summary = read(lines({"input_length": n, "output_length": 1, "hash_ids": ids} for n, ids in rows))
    assert summary.shared_prefix_fraction == pytest.approx(32 / 104, abs=1e-4)


def test_sharing_is_estimated_well_beyond_the_blocks_that_are_kept(read, monkeypatch):
    monkeypatch.setattr(prefixes, "_MOST_DISTINCT", 2000)
    rows = ({"input_length": 2048, "output_length": 1, "hash_ids": [0, n // 2 + 1, -n - 2, 7]} for n in range(10_000))
    assert read(lines(rows)).shared_prefix_fraction == pytest.approx(0.375, abs=0.04)


CHATS = [
    {
        "conversations": [
            {"from": role, "value": letter * 400} for role, letter in zip(["human", "gpt"] * 2, "abcd", strict=True)
        ]
    },
    {"conversations": [{"from": "gpt", "value": "a reply to nothing"}]},
    {"conversations": [{"from": "user", "value": "e" * 400}, {"from": "assistant", "value": "f" * 40}]},
]


@pytest.mark.parametrize("save", [lines, json.dumps, lambda chats: json.dumps(chats, indent=1)])
def test_each_reply_in_a_conversation_is_a_request(read, save, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK", 7)
    summary = read(save(CHATS))
    assert (summary.requests, summary.skipped, summary.output_tokens) == (3, 1, Lengths(100, 100, 100))
    assert summary.input_tokens.max == pytest.approx(300, abs=10)
    assert summary.shared_prefix_fraction == pytest.approx(0.2, abs=0.02)
    assert any("estimates" in note for note in summary.notes)


def test_an_array_that_was_cut_off_gives_its_whole_items(read):
    summary = read(json.dumps(CHATS, indent=1)[:-30])
    assert summary.requests == 2
    assert any("ends in the middle" in note for note in summary.notes)


def test_a_replys_length_comes_from_the_best_source_that_a_log_has(read):
    request = {"messages": user([{"type": "text", "text": "hello"}, {"type": "image_url"}])}
    answered = {"request": request | {"max_tokens": 900}, "response": {"choices": [{"message": {"content": "x" * 80}}]}}
    failed = {"body": request, "response": {"status_code": 429}}
    summary = read(
        lines([request | usage(9, 10) | {"max_tokens": 900}, answered, request | {"max_tokens": 30}, request, failed])
    )
    assert (summary.requests, summary.skipped, summary.output_tokens) == (4, 1, Lengths(20, 30, 30))
    assert any("a reply of 20 tokens is assumed" in note for note in summary.notes)


def test_redacted_prompts_share_nothing(read):
    assert read(lines([{"messages": user("[REDACTED]"), **usage(500, 5)}] * 9)).shared_prefix_fraction == 0


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "is empty"),
        (AZURE, "has no requests"),
        (gzip.compress(table().encode(), mtime=0), "unpack it"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (f"{SECRET}\n{SECRET}", "is not a trace"),
        (lines([{SECRET: SECRET}]), "no token counts, prompt, messages or conversation"),
        (f'[{{"prompt": "{SECRET}" oops}}, {{"prompt": "b"}}]', "line 1: the item that starts here is not valid JSON"),
        ('{"prompt": ' + "[" * 100_000, "not valid JSON"),
        (f"{AZURE}\n15:46.7,1,1\n", "neither a number nor a date"),
        (f"{AZURE}\n01/02/2024 10:00,1,1\n02/02/2024 10:00,1,1\n", "the day or with the month"),
        (f"{BURST}\n5,1.000,1\n", "line 2: the dot in 1.000"),
        (f"{BURST}\n992,1,1\n1.039,1,1\n", "1.039 may mean decimals or thousands"),
        (f"{BURST},Timestamp\n1,1,1,1\n", "'Timestamp' is there twice"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, content, said):
    with pytest.raises(InputError, match=re.escape(said)) as refusal:
        read(content)
    assert SECRET not in str(refusal.value)


def test_any_values_are_read_or_skipped_and_never_quoted(read):
    draw = random.Random(0)
    keys = "timestamp input_length output_length hash_ids conversations messages prompt body usage response choices"
    keys = f"{keys} max_tokens prompt_tokens completion_tokens role content from value tools message".split()
    plain = [SECRET, f"{SECRET}: \ud800", "", None, True, 0, 3, -1, 2.5, 1e308, 10**400, "gpt", "12", "1:2", "²"]

    def value(depth):
        kind = draw.random()
        if depth == 3 or kind < 0.5:
            return draw.choice(plain)
        return [value(depth + 1) for _ in range(draw.randrange(3))] if kind < 0.7 else record(depth + 1)

    def record(depth=0):
        return {key: value(depth) for key in draw.sample(keys, 5)}

    summary = read(lines(record() for _ in range(4000)))
    assert summary.requests > 50
    assert summary.skipped > 50
    assert SECRET not in str(summary)
