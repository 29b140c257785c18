"""Streams in the shapes that servers send, at made-up times, through the client's own reading of a socket."""

import json
import socket

import pytest

from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import Fault
from tuner.measure.traffic.client import Dialect, HttpClient
from tuner.measure.traffic.http import Endpoint
from tuner.measure.traffic.loads import LoadResult
from tuner.measure.traffic.prompts import PromptMaker
from tuner.measure.traffic.request import TrafficRequest

SENT = 100.0


class Player:
    """A client whose clock stands still, and a server that sends what a test gives it."""

    def __init__(self, listener, vocabulary):
        self._listener = listener
        self.clock = SENT
        self.client = HttpClient(
            Endpoint(listener.getsockname()[1]), Dialect(), PromptMaker((), vocabulary, 0), lambda: None
        )
        self.client.now = lambda: self.clock

    def play(self, events, arrival):
        """Each event is a time after the request, and a chunk or a raw line. Returns the call."""
        self.clock = SENT
        call = self.client.send(arrival)
        self.first_as_seen = None
        with self._listener.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.client.wait(self.clock)
            connection.recv(1 << 20)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            for at, event in events:
                self.clock = SENT + at
                line = event if isinstance(event, str) else f"data: {json.dumps(event)}"
                connection.sendall(f"{line}\n\n".encode())
                self.client.wait(self.clock)
                if call.ended:
                    return call
                self.first_as_seen = call.time_to_first_token
        while not call.ended:
            self.client.wait(self.clock)
        return call


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


@pytest.fixture
def player(listener):
    return Player(listener, vocabulary=500)


def text(piece, reason=None):
    return {"choices": [{"text": piece, "finish_reason": reason}]}


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def paced(chunks, first=0.1, step=0.02):
    return [(first + step * number, chunk) for number, chunk in enumerate(chunks)]


def finished(events, tokens, prompt_tokens=8, **usage):
    end = events[-1][0] + 0.0001 if events else 0.001
    usage |= {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}
    return [*events, (end, text("", "length")), (end, {"choices": [], "usage": usage})]


WORD, EMPTY, ROLE = text(" word"), text(""), delta(role="assistant", content="")
TOOL = delta(tool_calls=[{"index": 0, "function": {"arguments": "x"}}])

# In each, the first of 60 tokens is made at 0.1 s, and the others 20 ms apart.
HONEST = {
    "a chunk for each token": paced([WORD] * 60),
    "special tokens first": paced([EMPTY] * 40 + [WORD] * 20),
    "special tokens last": paced([WORD] + [EMPTY] * 59),
    "only special tokens": paced([EMPTY] * 60),
    "reasoning": paced([delta(reasoning=" hm")] * 40 + [delta(content=" so")] * 20),
    "reasoning_content": paced([delta(reasoning_content=" hm")] * 40 + [delta(content=" so")] * 20),
    "a tool call": paced([TOOL] * 60),
    "a role before any work": [(0, ROLE), *paced([delta(content=" so")] * 60)],
    "a role in every chunk": [(0, ROLE), *paced([ROLE] * 40 + [delta(role="assistant", content="a")] * 20)],
    "keep-alives before any work": [(0, EMPTY), (0.02, ": ping"), (0.05, EMPTY), *paced([WORD] * 60)],
    "a keep-alive, then special tokens": [(0, EMPTY), *paced([EMPTY] * 40 + [WORD] * 20)],
    "no chunk for part of a character": [(0.1, WORD), *paced([text("語")] * 19, 0.16, 0.06), (1.28, text("é"))],
    "a stream interval": [
        (0.1, text(" information")),
        *paced([text(" a b c" * 3)] * 6, 0.28, 0.18),
        (1.28, text("12345")),
    ],
    "a token at once and the rest at the end": [(0.1, WORD), (1.28, text(" word" * 59))],
    "special tokens, then speculation": paced([EMPTY] * 40) + paced([text(" word" * 4)] * 5, 0.96, 0.08),
    "a keep-alive, then speculation": [
        (0, EMPTY),
        (0.1, text("a")),
        *paced([text("aaa")] * 19, 0.16, 0.06),
        (1.28, text("aa")),
    ],
}


@pytest.mark.parametrize("events", HONEST.values(), ids=HONEST)
def test_an_honest_stream_has_its_true_times(player, events):
    call = player.play(finished(events, 60), Arrival(8, 60))
    assert (call.error, call.tokens) == (None, 60)
    assert call.time_to_first_token == pytest.approx(0.1)
    assert call.time_per_output_token == pytest.approx(0.02, rel=0.02)


# In each, 20 tokens are made 30 ms apart.
HELD_BACK = {
    "one chunk": [(0.6, text(" word" * 20))],
    "one chunk without spaces": [(0.6, text("a" * 20))],
    "one chunk after a role": [(0, ROLE), (0.6, delta(content="a" * 20))],
    "one chunk after keep-alives": [(0, EMPTY), (0.3, EMPTY), (0.6, text("a" * 20))],
    "all chunks at once": paced([WORD] * 20, 0.6, 0.0001),
    "all chunks at once, but for a hiccup": paced([WORD] * 2, 0.6, 0.003) + paced([WORD] * 18, 0.603, 0.0001),
    "all but the last": [(0.6, text(" word" * 19)), (0.605, WORD)],
    "two chunks": [(0.3, text(" word" * 10)), (0.6, text(" word" * 10))],
    "two flushes": paced([WORD] * 10, 0.3, 0) + paced([WORD] * 10, 0.6, 0),
    "four in each chunk": paced([text("aaaa")] * 5, 0.12, 0.12),
}


@pytest.mark.parametrize("events", HELD_BACK.values(), ids=HELD_BACK)
def test_tokens_that_are_held_back_are_no_faster(player, events):
    call = player.play(finished(events, 20), Arrival(8, 20))
    assert call.error is None
    assert call.time_per_output_token == pytest.approx(0.03, rel=0.07)
    assert not call.is_good(TrafficRequest((), time_per_output_token=0.02))


FAULTY = {
    "no text": (finished([], 20), Fault.NO_TOKENS),
    "only a role": (finished([(0, ROLE)], 20), Fault.NO_TOKENS),
    "one token": (finished(paced([WORD]), 20), Fault.UNSENT_TOKENS),
    "half the tokens": (finished(paced([WORD] * 10), 20), Fault.UNSENT_TOKENS),
    "half the tokens, numbered": (finished(paced([text(f"t{n} ") for n in range(10)]), 20), Fault.UNSENT_TOKENS),
    "a few empty chunks": (finished(paced([EMPTY] * 5), 20), Fault.UNSENT_TOKENS),
    "claims more than was asked": (finished(paced([text("hello")] * 20), 40), Fault.UNSENT_TOKENS),
    "one token and no usage": (paced([text("a", "length")]), Fault.UNSENT_TOKENS),
    "ends early": (finished(paced([WORD] * 19), 19), Fault.SHORT_REPLY),
    "ends early without usage": (paced([text("hello")] * 9 + [text("", "stop")]), Fault.SHORT_REPLY),
    "hangs up": (paced([text("hello")] * 9), Fault.SHORT_REPLY),
    "an error": (paced([WORD, {"error": {"message": "x"}}]), Fault.SERVER_ERROR),
    "an error object": (paced([WORD, {"object": "error"}]), Fault.SERVER_ERROR),
    "an error line": (paced([WORD, 'error: {"code": 500}']), Fault.SERVER_ERROR),
    "aborted": (paced([WORD] * 20 + [text("", "abort")]), Fault.SERVER_ERROR),
    "a count that is no number": (finished(paced([WORD] * 20), "many"), Fault.MALFORMED),
    "cuts the prompt": (finished(paced([WORD] * 20), 20, prompt_tokens=7), Fault.CUT_PROMPT),
    "keep-alives for ever": (paced([EMPTY] * 40, step=5), Fault.TIMED_OUT),
}


@pytest.mark.parametrize(("events", "fault"), FAULTY.values(), ids=FAULTY)
def test_a_faulty_stream_is_a_failed_request(player, events, fault):
    assert player.play(events, Arrival(8, 20)).error == fault


@pytest.mark.parametrize("chunks", [[WORD] * 20, [EMPTY] * 5 + [WORD] * 15, [text("a" * 10), text("a" * 10, "length")]])
def test_a_server_needs_no_usage(player, chunks):
    call = player.play(paced(chunks), Arrival(8, 20))
    assert (call.error, call.tokens, call.time_to_first_token) == (None, 20, pytest.approx(0.1))


ASKED = {"messages": [{"role": "user", "content": "Hi"}]}
WITH_TOOLS = ASKED | {"tools": [{"type": "function", "function": {"name": "f"}}]}
MUST_CALL = WITH_TOOLS | {"tool_choice": "required"}
AS_JSON = ASKED | {"response_format": {"type": "json_object"}}
CALL = [delta(tool_calls=[{"function": {"name": "f"}}]), delta(tool_calls=[{"function": {"arguments": "{}"}}])]
WRONG_FORM = "a wrong form"


def said(*pieces):
    return [delta(content=piece) for piece in pieces]


# Each is a request for 40 tokens, its reply's chunks, why it ended, the server's count, and the tokens still owed.
LOGGED = {
    "a finished call": (MUST_CALL, CALL, "tool_calls", 15, 25),
    "a call that is cut": (MUST_CALL, CALL[:1] + [TOOL] * 25, "length", 40, 0),
    "a call that claims too much": (WITH_TOOLS, CALL, "tool_calls", 40, 12),
    "an answer in place of a call": (WITH_TOOLS, said(" no"), "stop", 2, 38),
    "finished JSON": (AS_JSON, said("{", "}"), "stop", 3, 37),
    "JSON that is cut": (AS_JSON, said("{", *[" "] * 39), "length", 40, 0),
    "framed reasoning": (ASKED, [delta(reasoning=" hm")] * 20 + said(*[" so"] * 14), "length", 40, 0),
    "a plain chat that stops": (ASKED, said(" no"), "stop", 2, Fault.SHORT_REPLY),
    "nothing": (WITH_TOOLS, [], "stop", 1, Fault.NO_TOKENS),
    "no call": (MUST_CALL, said(" no"), "stop", 2, WRONG_FORM),
    "unfinished JSON": (AS_JSON, said("{"), "stop", 2, WRONG_FORM),
    "prose in place of JSON": (AS_JSON, said(*[" so"] * 40), "length", 40, WRONG_FORM),
    "a limit of the server's own": (WITH_TOOLS, said(" so") * 9, "length", 9, Fault.SHORT_REPLY),
}


@pytest.mark.parametrize(("body", "chunks", "reason", "count", "expected"), LOGGED.values(), ids=LOGGED)
def test_a_logged_chat_that_ends_early_owes_the_rest(player, body, chunks, reason, count, expected):
    end = text("", reason) | {"usage": {"completion_tokens": count}}
    call = player.play(paced([*chunks, end]), Arrival(8, 40, body=json.dumps(body)))
    assert (call.error or (WRONG_FORM if call.has_wrong_form else call.missing_tokens)) == expected
    assert call.error or call.time_to_first_token == pytest.approx(0.1)
    assert call.time_per_output_token is None or call.time_per_output_token > 0.015


def test_a_server_that_counts_prompts_must_count_each(player):
    player.client.counts_prompts = True
    assert player.play(paced([WORD] * 20), Arrival(8, 20)).error == Fault.NO_USAGE


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1001},
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 896}},
        {"prompt_tokens": 104, "prompt_tokens_details": {"cached_tokens": 896}},
        {"prompt_tokens": 4, "cache_read_input_tokens": 896, "cache_creation_input_tokens": 100},
    ],
)
def test_the_cached_part_of_a_prompt_counts_as_read(player, usage):
    assert player.play(finished(paced([WORD]), 1, **usage), Arrival(1000, 1)).error is None


@pytest.mark.parametrize(
    ("real_prompt", "tokens_per_word", "honest", "cut"),
    [
        (None, 1, 990, 960),
        (None, 2.5, 900, 700),
        ("some    text " * 300, 1, 600, 128),  # 1,000 is an estimate from its bytes
        ("語" * 1333, 1, 700, None),
    ],
)
def test_a_server_may_count_a_text_a_little_differently(listener, real_prompt, tokens_per_word, honest, cut):
    player = Player(listener, vocabulary=None)
    player.client.prompts.tokens_per_word = tokens_per_word

    def error(count):
        return player.play(finished(paced([WORD]), 1, count), Arrival(1000, 1, text=real_prompt)).error

    assert error(honest) is None
    assert not cut or error(cut) == Fault.CUT_PROMPT


@pytest.mark.parametrize(
    "name", ["special tokens first", "keep-alives before any work", "a keep-alive, then special tokens"]
)
def test_after_one_reply_the_first_token_is_known_while_a_reply_streams(player, name):
    for _ in range(2):
        player.play(finished(HONEST[name], 60), Arrival(8, 60))
    assert player.first_as_seen == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("chunks", "fault"), [([EMPTY] * 3, Fault.NO_TEXT), ([WORD], Fault.UNSENT_TOKENS), ([], Fault.NO_TOKENS)]
)
def test_some_replies_may_be_special_tokens_or_end_inside_a_character_but_not_most(player, chunks, fault):
    odd, usual = (player.play(finished(paced(each), 3), Arrival(8, 3)) for each in (chunks, [WORD] * 3))
    assert LoadResult.of([odd, usual], 1, TrafficRequest(()), SENT).passed
    reading = LoadResult.of([odd, odd, usual], 1, TrafficRequest(()), SENT)
    assert (reading.passed, reading.errors) == (False, {fault: 2})
