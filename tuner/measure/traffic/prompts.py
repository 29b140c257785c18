"""Makes each arrival's prompt, so that a prefix cache gets the hits of the real traffic and no others.

The sample is sent many times over. Sending an arrival for the n-th time belongs to pass n, and prompts share their
prefixes only within a pass. Only a common prefix, such as a system prompt, is the same in every pass.
"""

import bisect
import os
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from search_spaces.traffic import Arrival
from tuner.measure.traffic.logged import Fields, fields_to_send, surely_read

# Each is one token in the common tokenizers. They are equally long, so any other count of them is steady too.
_WORDS = """
    act add age ago air all and any arm art ask bad bag bar bed big bit box boy but buy can car cat cup cut day did
    dog dry due eat egg end eye far fat few fit fly for fun gas get got had has her him his hit hot how ice its job
    key law lay led leg let lie lot low man map may men met mix net new nor not now off oil old one our out own pay
    per put ran raw red run sat saw say sea see set she sit six sky son sun tax tea ten the too top try two use war
    was way who why win yes yet you
""".split()  # noqa: SIM905
# A block is common, and stays in any cache, if this share of the requests start with it, and at least this many.
_COMMON_SHARE = 0.1
_COMMON_USES = 4
_MARK_WORDS = 3  # this many words in front of a real prompt set its pass apart
_FIRST_PASS_OF_REPLAYS = len(_WORDS) ** _MARK_WORDS // 4  # far from those of the sample
# A server may count a text as this share of what we expect, less a few tokens, without having cut it.
_SHARE_OF_ESTIMATE = 0.8
_SHARE_OF_WORDS = 0.98
_FEW_TOKENS = 4
_SHORTEST_PASSAGE = 32  # of prose, in tokens
_RANDOM_LEAD = 2  # tokens before it, which keep it out of any prefix cache


class PromptMaker:
    """With a vocabulary, prompts are token ids. Without one they are words, and real prompts are always text."""

    def __init__(
        self,
        arrivals: Sequence[Arrival],
        vocabulary: int | None,
        seed: int,
        before_real_prompt: Callable[[], None] = lambda: None,
        *,
        has_seen_texts: bool = False,
        prose: Sequence[int] = (),
    ) -> None:
        """`has_seen_texts` is for a server that may have the real prompts in its cache already.

        With `prose`, prompts of token ids end in a passage of it, so that the reply is real text.
        """
        self._prose = prose
        self.repeated_tokens = 0  # how many tokens at the start of the latest prompt were in an earlier one
        self.tokens_per_word = 1.0  # as the server counts them; the warm-up finds this and the next
        self.added_tokens = 0.0
        self._vocabulary = vocabulary
        self._before_real_prompt = before_real_prompt
        self._seed = seed
        self._random = random.Random(f"prompts {seed}")
        self._first_mark = self._random.randrange(1, len(_WORDS) ** _MARK_WORDS // 2) if has_seen_texts else 0
        self._sent_blocks = set[tuple[int, int]]()
        self._sent_texts = defaultdict[int, list[str]](list)  # of each pass, sorted
        uses = Counter(block for arrival in arrivals for block, _ in arrival.prefix)
        enough = min(len(arrivals), max(_COMMON_USES, _COMMON_SHARE * len(arrivals)))
        self._common = {block for block, count in uses.items() if count >= enough}
        self._copies = Counter(arrivals)
        self._sent = Counter[Arrival]()

    def make(self, arrival: Arrival) -> str | list[int] | Fields:
        """A logged request gives all its fields."""
        passes = 0  # for what is not of the sample, such as the turns of a replay
        if copies := self._copies[arrival]:
            passes = self._sent[arrival] // copies
            self._sent[arrival] += 1
        elif arrival.text is not None:
            passes = _FIRST_PASS_OF_REPLAYS + self._sent[arrival]
            self._sent[arrival] += 1
        if arrival.text is not None:
            self._before_real_prompt()
            self.repeated_tokens = arrival.input_tokens * self._note_text(arrival.text, passes) // len(arrival.text)
            return _marked(arrival, arrival.text, _mark(self._first_mark + passes))
        if arrival.body:
            return fields_to_send(arrival.body, "")
        length = max(1, self._units(arrival.input_tokens - self.added_tokens))
        units: list[int] = []
        self.repeated_tokens = 0
        for block, tokens in arrival.prefix:
            version = (block, 0 if block in self._common else passes)
            units += self._draw(random.Random(f"{self._seed} {version}"), self._units(tokens))
            self.repeated_tokens += tokens if version in self._sent_blocks else 0
            self._sent_blocks.add(version)
        own = max(length - len(units), 0)
        units = units[:length] + self._draw(self._random, own)
        if self._prose and self._vocabulary:
            units = self._ending_in_prose(units, own)
        return units if self._vocabulary else " ".join(_WORDS[unit] for unit in units)

    def fewest_tokens(self, arrival: Arrival, prompt: str | list[int] | Fields) -> int:
        """The least that a server which has read all of this prompt can count."""
        if isinstance(prompt, list):
            return len(prompt)
        words = len((prompt if isinstance(prompt, str) else surely_read(prompt)).split())
        if arrival.text is not None or arrival.body:  # its length may be an estimate, or come from another tokenizer
            fewest = _SHARE_OF_ESTIMATE * min(arrival.input_tokens, words * min(1, self.tokens_per_word))
        else:
            fewest = _SHARE_OF_ESTIMATE * (self.added_tokens + words * self.tokens_per_word)
            if self.tokens_per_word >= 1:
                fewest = max(fewest, _SHARE_OF_WORDS * words)
        return round(fewest) - _FEW_TOKENS

    def _ending_in_prose(self, tokens: list[int], own: int) -> list[int]:
        """`own` of the tokens are no shared prefix. No passage repeats in a prompt, since that is easy to guess."""
        end = min(max(own, _SHORTEST_PASSAGE + _RANDOM_LEAD), len(tokens))
        size = max(min(end - _RANDOM_LEAD, len(self._prose) * 3 // 4), 0)
        start = self._random.randrange(len(self._prose) - size + 1)
        self.repeated_tokens = min(self.repeated_tokens, len(tokens) - end)
        return [*tokens[: len(tokens) - end], *self._draw(self._random, end - size), *self._prose[start : start + size]]

    def _note_text(self, text: str, passes: int) -> int:
        """Returns how many of its first characters an earlier text of this pass had."""
        earlier = self._sent_texts[passes]
        place = bisect.bisect(earlier, text)
        neighbours = earlier[max(0, place - 1) : place + 1]
        earlier.insert(place, text)
        return max((len(os.path.commonprefix([text, other])) for other in neighbours), default=0)  # noqa: RUF071

    def _units(self, tokens: float) -> int:
        return round(tokens / self.tokens_per_word)

    def _draw(self, generator: random.Random, count: int) -> list[int]:
        size = self._vocabulary  # its special tokens lie at either end
        return generator.choices(range(size // 20, size - size // 10) if size else range(len(_WORDS)), k=count)


def _mark(passes: int) -> str:
    words = (_WORDS[passes // len(_WORDS) ** place % len(_WORDS)] for place in range(_MARK_WORDS))
    return "".join(f"{word} " for word in words) if passes else ""


def _marked(arrival: Arrival, text: str, mark: str) -> str | Fields:
    """A repeated prompt starts with its pass's own words. Plain text loses about as many tokens at its end."""
    marked = mark + text[: max(len(text) // 2, len(text) - len(mark) * 3 // 2)]
    if not arrival.body:
        return marked
    fields = fields_to_send(arrival.body, mark)
    return fields if "messages" in fields else fields | {"prompt": marked}
