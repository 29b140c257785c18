"""Everything before the timed part: waits for the server, learns how to ask it, and sends it the longest request.

These prompts are made up, so an error may quote what the server said of them.
"""

import math
import time
from collections.abc import Callable, Iterator

from search_spaces.traffic import Arrival
from tuner.measure.private_output import mark_private
from tuner.measure.traffic.call import ApiCall, Fault, complete, exit_code_of, refused
from tuner.measure.traffic.client import Dialect, HttpClient
from tuner.measure.traffic.http import Endpoint
from tuner.measure.traffic.logged import RequestForm, examples_of
from tuner.measure.traffic.prompts import PromptMaker
from tuner.measure.traffic.request import NOT_ALLOWED, REFUSED, TIMED_OUT, RunError, TrafficRequest
from tuner.measure.traffic.server_process import ServerProcess, StartWatch
from tuner.measure.traffic.stream import TokenStream

_POLL_SECONDS = 0.05
_SLOWEST_POLL_SECONDS = 1.0
_STILL_LOADING = refused(503)
_SHORT_PROMPT = 4
_EXACT_LENGTH = {"ignore_eos": True}
_ALL_AS_TEXT = {"skip_special_tokens": False}  # so that every token can be seen to arrive
_REMEDY = "Change the server's flags, or set `send: text` under `workload.trace`"


def connect(
    endpoint: Endpoint, ready_path: str, vocabulary: int | None, request: TrafficRequest, server: ServerProcess
) -> tuple[HttpClient, list[str]]:
    """Waits for a server that has just been started. Returns a client that it has answered, and notes for the user."""
    started = time.monotonic()
    watch = StartWatch(request, server.activity)

    def check(waiting_for: str = f"the first request got {Fault.TIMED_OUT}") -> None:
        server.check()
        watch.check(time.monotonic() - started, waiting_for)

    def pause(waiting_for: str) -> None:
        check(waiting_for)
        time.sleep(min(_POLL_SECONDS + (time.monotonic() - started) / 100, _SLOWEST_POLL_SECONDS))

    def make_client(dialect: Dialect, ids_below: int | None) -> HttpClient:
        prompts = PromptMaker(
            request.arrivals, ids_below, request.seed, before_real_prompt=mark_private, prose=request.prose
        )
        return HttpClient(endpoint, dialect, prompts, check)

    while (status := endpoint.fetch(ready_path)[0]) != 200:
        pause(f"{ready_path} answered {status}" if status else f"nothing answered on port {endpoint.port}")
    client, notes = first_answer(make_client, endpoint.model_name(), vocabulary, request, pause)
    client.check_server = server.check
    return client, notes


def first_answer(
    make_client: Callable[[Dialect, int | None], HttpClient],
    model: str,
    vocabulary: int | None,
    request: TrafficRequest,
    while_loading: Callable[[str], None] | None = None,
) -> tuple[HttpClient, list[str]]:
    """Tries each form of request until the server takes one. With `while_loading`, a slow start is waited for."""
    refusals: dict[str, tuple[str, str]] = {}  # for each path, the error of the last and plainest request, explained
    for dialect, ids_below in _forms(model, vocabulary):
        client = make_client(dialect, ids_below)
        usual_timeout = client.silence_timeout + 3 * (request.time_to_first_token or 0)
        client.silence_timeout = math.inf if while_loading else usual_timeout
        while (error := complete(client, Arrival(_SHORT_PROMPT, 1)).error) == _STILL_LOADING and while_loading:
            while_loading(f"the first request got {error}")
        if not error:
            notes = _learn_counts(client, request, is_text=not ids_below)
            _prove_chats_are_taken(client, request)
            client.silence_timeout = usual_timeout
            if dialect.chat and (count := _logged_completions(request)):
                notes.append(f"The server takes only chats, so {count:,} logged completions were sent as chats.")
            return client, notes
        refusals[dialect.path] = (error, _explained(client, error))
        if exit_code_of(error) in (TIMED_OUT, NOT_ALLOWED):
            break
    path = min(refusals, key=lambda path: refusals[path][0] == refused(404))
    error, explained = refusals[path]
    raise RunError(f"the server is up, but a streamed request to {path} got {explained}", exit_code_of(error))


def _forms(model: str, vocabulary: int | None) -> Iterator[tuple[Dialect, int | None]]:
    """The forms of request to try, the most exact first. Each has the vocabulary, if its prompts are token ids."""
    exact = [_EXACT_LENGTH | _ALL_AS_TEXT, _EXACT_LENGTH]
    plain: list[dict[str, bool]] = [{}]
    if vocabulary:
        yield from ((Dialect(extras=extras, model=model), vocabulary) for extras in exact)
    for choices in (exact, plain):
        yield from ((Dialect(chat, extras, model), None) for chat in (False, True) for extras in choices)


def _prove_chats_are_taken(client: HttpClient, request: TrafficRequest) -> None:
    """A server that refuses or ignores part of the logged requests would be measured on less work than it must do."""
    arrivals = request.all_arrivals
    plain_tokens = 0
    for kind, count, example in examples_of(arrivals):
        error = complete(client, example).error
        share = f"{count:,} of the {len(arrivals):,} requests are such chats"
        # One token is too little to judge a reply by, since a parser may keep it back.
        if error and error not in (Fault.NO_TOKENS, Fault.UNSENT_TOKENS):
            raise RunError(f"{kind} got {_explained(client, error)}. {share}. {_REMEDY}", exit_code_of(error))
        tokens = _latest(client).prompt_tokens
        if RequestForm.of(example.body).tool_choice not in (None, "none") and 0 < tokens <= plain_tokens:
            raise RunError(f"the server leaves the tools out of the prompt of {kind}. {share}. {_REMEDY}", REFUSED)
        plain_tokens = plain_tokens or tokens


def _logged_completions(request: TrafficRequest) -> int:
    return sum(not RequestForm.of(arrival.body).is_chat for arrival in request.arrivals if arrival.body)


def prove_longest_fits(client: HttpClient, request: TrafficRequest) -> ApiCall:
    """Sends the longest prompt with the longest context. This also warms the server up."""
    longest = request.longest_of_all
    usual_timeout = client.silence_timeout
    client.silence_timeout = max(usual_timeout, request.patience_seconds)
    call = complete(client, longest)
    if call.error:
        lengths = f"{longest.input_tokens} tokens in and {longest.output_tokens} out"
        explained = _explained(client, call.error)
        raise RunError(f"the longest request, of {lengths}, got {explained}", exit_code_of(call.error))
    client.silence_timeout = usual_timeout
    return call


def _learn_counts(client: HttpClient, request: TrafficRequest, *, is_text: bool) -> list[str]:
    """Finds whether the server counts prompts, and from two counts how many words make a prompt of a given length."""
    if not (short := _latest(client).prompt_tokens):
        note = "The server gives no count of a prompt's tokens, so nothing shows that it reads all of them."
        return [f"{note} Each word of a prompt was taken to be one token." if is_text else note]
    if is_text:
        # A quarter of the longest prompt fits even if the server counts every character as a token.
        words = _SHORT_PROMPT + min(64, max(2, max(arrival.input_tokens for arrival in request.arrivals) // 4 - 4))
        complete(client, Arrival(words, 1))
        if (long := _latest(client).prompt_tokens) > short:
            client.prompts.tokens_per_word = (long - short) / (words - _SHORT_PROMPT)
            client.prompts.added_tokens = short - _SHORT_PROMPT * client.prompts.tokens_per_word
    client.counts_prompts = True
    return []


def _latest(client: HttpClient) -> TokenStream:
    assert client.latest is not None
    return client.latest.stream


def _explained(client: HttpClient, error: str) -> str:
    assert client.latest is not None
    if error == Fault.CUT_PROMPT:
        return f"{error}: it read {_latest(client).prompt_tokens} tokens. Give the server a longer context"
    if exit_code_of(error) == NOT_ALLOWED:
        return error  # such a reply often quotes part of the key
    if error in map(refused, range(300, 400)):
        return f"{error}, a redirect, which is never followed"
    said = " ".join(client.endpoint.without_key(client.latest.response.error_body).decode(errors="replace").split())
    return f"{error}: {said[:250]}" if said else error
