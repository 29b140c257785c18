"""Checks several guessed tokens in one step, which on a CPU takes little longer than decoding one.

Each token is still picked from the model's own logits, by the request's own sampler. A guess only decides whether
the next row of logits is of use. So replies are the same as without speculation, sampled ones too.
"""

from compile_backends.iree.runtime.engine import PagedGenerator
from compile_backends.iree.runtime.guessers import Guesser, Guesses
from compile_backends.iree.runtime.scheduler import PagePool, Step, Stream
from compile_backends.iree.runtime.settings import MOST_SPECULATIVE_ROWS


class Speculator:
    def __init__(self, engine: PagedGenerator, pool: PagePool, guesser: Guesser, most_tokens: int) -> None:
        self._engine = engine
        self._pool = pool
        self._guesser = guesser
        self._most_tokens = most_tokens

    def run(self, step: Step) -> bool:
        """Computes the step if anything was guessed for it, and returns whether it has."""
        guesses = self._guesser.guess(step, self._wanted(step))
        if is_guessed := any(guesses.values()):
            self._verify(step, guesses)
        return is_guessed

    def _wanted(self, step: Step) -> dict[Stream, int]:
        """The decoding sequences share the rows that the step has to spare."""
        decoding = [stream for stream in step if stream.pending == 1]
        spare = MOST_SPECULATIVE_ROWS - sum(step.values())
        each = min(self._most_tokens, spare // max(len(decoding), 1))
        return {stream: count for stream in decoding if (count := self._room(stream, each)) > 0}

    def _room(self, stream: Stream, count: int) -> int:
        """Takes pages for up to `count` guesses, and returns how many fit them and the reply's length."""
        known = len(stream.tokens)
        count = min(count, len(stream.job.prompt) + stream.job.max_tokens - 1 - known)
        self._pool.grow(stream, known + count)
        return min(count, len(stream.pages) * self._engine.settings.page_size - known)

    def _verify(self, step: Step, guesses: Guesses) -> None:
        engine = self._engine
        ready = {stream: guesses.get(stream, []) for stream, count in step.items() if count == stream.pending}
        counts, rows = list[int](), list[int]()
        for stream, count in step.items():
            guessed = ready.get(stream, [])
            stream.tokens += guessed
            counts.append(count + len(guessed))
            if stream in ready:
                rows += range(sum(counts) - len(guessed) - 1, sum(counts))
        on_device = engine.logits_at(engine.prefill_flat(list(step), counts), rows)
        assert on_device is not None
        logits = iter(engine.model.to_host(on_device))
        for stream, guessed in ready.items():
            del stream.tokens[len(stream.tokens) - len(guessed) :]
            for guess, row in [(guess, next(logits)) for guess in (*guessed, None)]:
                if stream.emit(row) != guess or stream.job.finished:
                    break
            stream.cached = len(stream.tokens) - 1  # later steps overwrite the keys of wrong guesses
