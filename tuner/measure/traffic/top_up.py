"""Makes every request cost its logged length, so that a server gains nothing by ending a reply early.

A reply with tools or a schema cannot be forced to go on. Its missing tokens are asked for in a second request, with a
made-up prompt of one token, since the real prompt would be computed twice.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, fields
from statistics import fmean

from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import ApiCall, Client
from tuner.measure.traffic.logged import RequestForm


@dataclass(eq=False)
class _WholeCall(ApiCall):
    """The logged request, and then the request for its missing tokens."""

    parts: list[ApiCall] = field(default_factory=list)

    @property
    def time_per_output_token(self) -> float | None:
        """The wait between the two requests is ours, and does not count."""
        timed = [part for part in self.parts if part.time_per_output_token is not None]
        times = [part.time_per_output_token or 0 for part in timed]
        return fmean(times, [part.tokens - 1 for part in timed]) if timed else None

    def catch_up(self) -> None:
        logged, latest = self.parts[0], self.parts[-1]
        for each in fields(ApiCall):
            setattr(self, each.name, getattr(logged, each.name))
        self.last = latest.last or logged.last
        self.ended = latest.ended
        self.error = latest.error
        self.tokens = sum(part.tokens for part in self.parts)
        self.token_chunks = sum(part.token_chunks for part in self.parts)


class ToppedUp:
    """A client that passes everything on to another, which sees the second requests as requests of their own."""

    def __init__(self, client: Client, choose: Callable[[Arrival], Arrival] = lambda wanted: wanted) -> None:
        """`choose` may put another request in the place of each."""
        self._choose = choose
        self.token_chunks = client.token_chunks
        self._client = client
        self._wholes: dict[ApiCall, _WholeCall] = {}  # by the part that is in flight
        self._replies: list[ApiCall] = []  # those that could end early, once they have ended

    @property
    def in_flight(self) -> Collection[ApiCall]:
        return self._client.in_flight

    def now(self) -> float:
        return self._client.now()

    def send(self, arrival: Arrival, due: float | None = None) -> ApiCall:
        arrival = self._choose(arrival)
        call = self._client.send(arrival, due)
        if not RequestForm.of(arrival.body).may_end_early:
            return call
        self._wholes[call] = _WholeCall(arrival, call.due, call.sent, parts=[call])
        return self._wholes[call]

    def wait(self, until: float) -> list[ApiCall]:
        changed = [self._whole_of(call) for call in dict.fromkeys(self._client.wait(until))]
        self.token_chunks = self._client.token_chunks
        return changed

    def abandon(self) -> None:
        self._wholes.clear()
        self._client.abandon()

    def notes(self) -> Iterator[str]:
        of_replies = f"of {len(self._replies):,} replies with tools or a schema"
        if missing := [call.missing_tokens for call in self._replies if call.missing_tokens]:
            share = sum(missing) / sum(call.arrival.output_tokens for call in self._replies)
            yield (
                f"{len(missing):,} {of_replies} were shorter than in the trace. The missing {share:.0%} of their"
                " tokens were generated for short made-up prompts."
            )
        if wrong := sum(call.has_wrong_form for call in self._replies):
            yield f"{wrong:,} {of_replies} lacked the JSON or the call that they demand."

    def _whole_of(self, part: ApiCall) -> ApiCall:
        if not (whole := self._wholes.get(part)):
            return part
        if part.ended:
            del self._wholes[part]
            if len(whole.parts) == 1 and not part.error:
                self._replies.append(part)
            if part.missing_tokens:
                whole.parts.append(rest := self._client.send(Arrival(1, part.missing_tokens)))
                self._wholes[rest] = whole
        whole.catch_up()
        return whole
